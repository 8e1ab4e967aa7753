"""Writing a wheel. The same files give the same bytes."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import keyword
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from relay2py.base.errors import RelayError
from relay2py.base.files import writing
from relay2py.base.version import VERSION

Content: TypeAlias = bytes | Path

CHUNK_BYTES = 1 << 22
_EPOCH = (1980, 1, 1, 0, 0, 0)  # The earliest date that a zip file can hold.
_NEEDED_MODULES = ("numpy", "tvm", "tvm_ffi", "tvm_ffi_orcjit", "ml_dtypes", "relay2py", "torch")


@dataclass(frozen=True)
class Identity:
    name: str  # For pip.
    version: str

    @staticmethod
    def of(name: str, version: str) -> Identity:
        try:
            canonicalize_name(name, validate=True)
            identity = Identity(name, str(Version(version)))
        except InvalidVersion:
            message = f"{version!r} is no version of a Python package, such as 1.0"
            raise RelayError(message, code="argument") from None
        except InvalidName:
            raise _bad_name(name, "it must be letters and digits, with _ or - between") from None
        package = identity.package
        if not package.isidentifier() or keyword.iskeyword(package):
            raise _bad_name(name, "Python could not import it")
        if package in sys.stdlib_module_names or package in _NEEDED_MODULES:
            raise _bad_name(name, "that is the name of a module that it needs, or of Python's own")
        return identity

    @property
    def package(self) -> str:
        """For `import`."""
        return self.name.replace("-", "_")

    @property
    def stem(self) -> str:
        return f"{canonicalize_name(self.name).replace('-', '_')}-{self.version}"


def _bad_name(name: str, reason: str) -> RelayError:
    message = f"a wheel cannot be named {name!r}: {reason}"
    return RelayError(message, code="argument", hint="choose another with --name")


@dataclass(frozen=True)
class Wheel:
    identity: Identity
    platform: str
    summary: str
    requirements: Sequence[str]
    files: Mapping[str, Content]  # By their paths in the package.
    licences: Mapping[str, Content]

    def write(self, folder: Path) -> Path:
        tag, info = f"py3-none-{self.platform}", f"{self.identity.stem}.dist-info"
        about = [("Wheel-Version", "1.0"), ("Generator", f"relay2py {VERSION}")]
        members = {
            **{f"{self.identity.package}/{name}": self.files[name] for name in sorted(self.files)},
            **{f"{info}/licenses/{name}": content for name, content in self.licences.items()},
            f"{info}/METADATA": _headers(self._metadata()),
            f"{info}/WHEEL": _headers([*about, ("Root-Is-Purelib", "false"), ("Tag", tag)]),
        }
        path, record = folder / f"{self.identity.stem}-{tag}.whl", io.StringIO()
        with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
            rows = [_add(archive, name, content) for name, content in members.items()]
            csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
            _add(archive, f"{info}/RECORD", record.getvalue().encode())
        return path

    def _metadata(self) -> list[tuple[str, str]]:
        return [
            ("Metadata-Version", "2.4"),
            ("Name", self.identity.name),
            ("Version", self.identity.version),
            ("Summary", self.summary),
            ("Requires-Python", ">=3.11"),
            *[("Requires-Dist", requirement) for requirement in self.requirements],
            *[("License-File", name) for name in self.licences],
        ]


def _headers(fields: Iterable[tuple[str, str]]) -> bytes:
    return "".join(f"{key}: {' '.join(value.split())}\n" for key, value in fields).encode()


def _add(archive: zipfile.ZipFile, name: str, content: Content) -> tuple[str, str, str]:
    """Gives the member's row in RECORD. Files are weights, which would hardly shrink."""
    member, digest = zipfile.ZipInfo(name, _EPOCH), hashlib.sha256()
    member.external_attr = 0o100644 << 16
    source: BinaryIO
    if isinstance(content, Path):
        source, member.file_size = content.open("rb"), content.stat().st_size
    else:
        source, member.compress_type = io.BytesIO(content), zipfile.ZIP_DEFLATED
    with source, archive.open(member, "w") as target:
        while chunk := source.read(CHUNK_BYTES):
            digest.update(chunk)
            target.write(chunk)
    checksum = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return name, f"sha256={checksum}", str(member.file_size)
