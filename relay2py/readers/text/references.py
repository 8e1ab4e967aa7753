"""What `meta[...][n]` stands for, with the metadata section or without it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from relay2py.ir import Origin, RelayError

SAVE_WHOLE = (
    "save the model whole in the TVM that made it: write `tvm.ir.save_json(mod)` to model.json "
    "and `tvm.relay.save_param_dict(params)` to model.params"
)


class Table(Protocol):
    """The decoded metadata section."""

    def constant(self, index: int) -> np.ndarray: ...

    def plain(self, type_key: str, index: int) -> Any: ...


@dataclass(frozen=True, slots=True)
class Reference:
    type_key: str
    index: int
    origin: Origin

    def __str__(self) -> str:
        return f"meta[{self.type_key}][{self.index}]"

    def look_up(self, table: Table) -> Any:
        try:
            if self.type_key == "relay.Constant":
                return table.constant(self.index)
            return table.plain(self.type_key, self.index)
        except RelayError as error:
            error.origin = self.origin
            raise

    def lost(self, what: str) -> RelayError:
        message = f"{what} in {self}, but the text has no #[metadata] section"
        return RelayError(message, self.origin, code="missing-metadata", hint=SAVE_WHOLE)
