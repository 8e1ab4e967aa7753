"""The CPU that kernels are compiled for."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import tvm
from tvm.target import codegen

from relay2py.ir import RelayError

_HOST_NAMES = ("", "llvm", "cpu", "host", "native")
_GPU_NAMES = ("cuda", "nvptx", "nvidia", "rocm", "metal", "vulkan", "opencl", "webgpu", "gpu")
# Features that a virtual machine may hide from the CPU model that it reports, by NumPy's names.
_MASKABLE = {"avx2": "AVX2", "fma": "FMA3", "avx512f": "AVX512F", "avx512vnni": "AVX512VNNI"}


@dataclass(frozen=True)
class Cpu:
    model: str
    triple: str
    attrs: tuple[str, ...] = ()

    @cached_property
    def target(self) -> Any:
        spec = {"kind": "llvm", "mcpu": self.model, "mtriple": self.triple}
        return tvm.target.Target({**spec, "mattr": list(self.attrs)} if self.attrs else spec)

    def has(self, feature: str) -> bool:
        """Whether the CPU has a feature, by its name in LLVM."""
        return _has(self, feature)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def lanes(self) -> int:
        """The float32 lanes of a vector register."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def __str__(self) -> str:
        return " ".join([self.model, self.triple, *self.attrs])


@cache
def _has(cpu: Cpu, feature: str) -> bool:
    if feature.startswith(("avx", "fma", "f16c", "sse")) and not cpu.is_x86:
        return False
    return bool(codegen.target_has_features(feature, cpu.target))


def target_name(target: object) -> str:
    """The spelling of a `target` argument that a module records: "" for whatever CPU runs it."""
    if target is None:
        return ""
    text = json.dumps(target) if isinstance(target, dict) else str(target).strip()
    if text.startswith("{"):
        try:
            spec = json.loads(text)
        except ValueError:
            raise RelayError(f"cannot read the target {text}", code="target") from None
        flags = [f"-{key}={spec[key]}" for key in ("mcpu", "mtriple") if key in spec]
        text = " ".join([str(spec.get("kind", "llvm")), *flags])
    if text.lower().startswith(_GPU_NAMES):
        raise RelayError(
            f"the target {text} is a GPU, and relay2py compiles for CPUs only",
            code="target",
            hint="leave the target out to use this machine's CPU",
        )
    if text.split(" ")[0] != "llvm":
        name = "" if text in _HOST_NAMES else text
    else:
        found = dict(re.findall(r"-(mcpu|mtriple|target)=(\S+)", text))
        triple, model = found.get("mtriple", found.get("target")), found.get("mcpu", "")
        model = "" if model == "native" else model
        name = f"{model or 'generic'}@{triple}" if triple and triple != _host().triple else model
    if name:
        resolve(name)
    return name


def resolve(name: str = "") -> Cpu:
    """`name` is "", an LLVM CPU such as "haswell", or one with its triple after an "@"."""
    return _resolve(name or os.environ.get("RELAY2PY_CPU", ""))


@cache
def _resolve(name: str) -> Cpu:
    if name in _HOST_NAMES:
        return _host()
    model, _, triple = name.partition("@")
    triple = triple or _host().triple
    known = re.fullmatch(r"(x86_64|aarch64|arm64)[\w.-]*", triple) and (
        model == "generic" or codegen.llvm_is_valid_cpu(model, triple)
    )
    if not known:
        raise RelayError(
            f"unknown target {name}",
            code="target",
            hint='name a CPU as LLVM does: "x86-64-v3", "znver4", "neoverse-n1@aarch64-linux-gnu"',
        )
    return Cpu(model, triple)


@cache
def _host() -> Cpu:
    cpu = Cpu(str(codegen.llvm_get_system_cpu()), str(codegen.llvm_get_system_triple()))
    return Cpu(cpu.model, cpu.triple, tuple(f"-{feature}" for feature in _lacking(cpu)))


def _lacking(cpu: Cpu) -> list[str]:
    present = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return [ours for ours, theirs in _MASKABLE.items() if cpu.has(ours) and not present.get(theirs)]


@cache
def require_runnable(cpu: Cpu) -> None:
    """Refuse code that would end this process with an illegal instruction."""
    foreign = cpu.is_x86 != _host().is_x86
    if foreign or _lacking(cpu):
        lacks = f"is no {cpu.triple}" if foreign else f"lacks {', '.join(_lacking(cpu))}"
        raise RelayError(f"cannot run kernels for {cpu.model}: this CPU {lacks}", code="target")
