"""A CPU that kernels are compiled for. Features have LLVM's names."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

# What is assumed of a CPU that is only named. Most cores of the last ten years have as much.
L1_BYTES = 32 << 10
L2_BYTES = 512 << 10
_NAMED_IF_HIDDEN = ("-avx2", "-fma", "-avx512f", "-avx512vnni")


def architecture(name: str) -> str:
    """Of a triple, or of a machine as `platform` names it."""
    first = name.partition("-")[0].lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(first, first)


@dataclass(frozen=True)
class Cpu:
    model: str
    triple: str
    attrs: tuple[str, ...] = ()  # Where it differs from its model, as "+avxvnni" or "-avx512f".
    features: tuple[str, ...] = ()  # The extensions of its instruction set.
    l1_bytes: int = L1_BYTES  # For data, in one core.
    l2_bytes: int = L2_BYTES

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def architecture(self) -> str:
        return architecture(self.triple)

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def lanes(self) -> int:
        """The float32 lanes of a vector register."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @property
    def rank(self) -> tuple[int, int]:
        """Of two CPUs whose kernels can run here, that of the higher rank is the better."""
        return self.lanes, len(self.features)

    def __str__(self) -> str:
        """Tuning records are kept under this, so it must never change."""
        hidden = [attr for attr in _NAMED_IF_HIDDEN if attr in self.attrs]
        return " ".join([self.model, self.triple, *hidden])

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def from_bytes(data: bytes) -> Cpu:
        fields = json.loads(data)
        return Cpu(**{**fields, **{key: tuple(fields[key]) for key in ("attrs", "features")}})
