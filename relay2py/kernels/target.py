"""What a target's name means, as LLVM knows it."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from functools import cache
from typing import Any

from relay2py.base.errors import RelayError
from relay2py.ops.lazy import tvm
from relay2py.runtime.cpu import Cpu, architecture
from relay2py.runtime.features import FEATURES
from relay2py.runtime.host import Host
from relay2py.runtime.jit.targets import HOST_NAMES

# The same instructions. LLVM orders those of x86-64-v4 for Skylake, and so spills a tile's sums.
_SPELLED: dict[str, tuple[str, tuple[str, ...]]] = {
    "x86-64-v4": ("x86-64-v3", ("+avx512f", "+avx512bw", "+avx512cd", "+avx512dq", "+avx512vl"))
}
_CUDA_NAMES = ("cuda", "nvptx", "nvidia", "gpu", "sm_")
_OTHER_GPUS = ("rocm", "metal", "vulkan", "opencl", "webgpu")
OLDEST_GPU = 75


@cache
def llvm_target(cpu: Cpu) -> Any:
    model, attrs = _SPELLED.get(cpu.model, (cpu.model, ()))
    spec, attrs = {"kind": "llvm", "mcpu": model, "mtriple": cpu.triple}, (*attrs, *cpu.attrs)
    return tvm.target.Target({**spec, "mattr": list(attrs)} if attrs else spec)


def host_triple() -> str:
    return str(tvm.target.codegen.llvm_get_system_triple())


def _text_of(target: object) -> str:
    if target is None:
        return ""
    text = json.dumps(target) if isinstance(target, dict) else str(target).strip()
    if text.startswith("{"):
        try:
            spec = json.loads(text)
        except ValueError:
            raise RelayError(f"cannot read the target {text}", code="target") from None
        flags = [f"-{key}={spec[key]}" for key in ("mcpu", "mtriple", "arch") if key in spec]
        text = " ".join([str(spec.get("kind", "llvm")), *flags])
    return text


def target_name(target: object) -> str:
    """The spelling of a `target` argument that a module records: "" for whatever CPU runs it."""
    text = _text_of(target)
    if name := gpu_name(text):
        return name
    if text.lower().startswith(_OTHER_GPUS):
        raise RelayError(
            f"the target {text} is a GPU that relay2py does not compile for",
            code="target",
            hint='use "cuda" for an NVIDIA GPU, or leave the target out for this machine\'s CPU',
        )
    if text.split(" ")[0] != "llvm":
        name = "" if text in HOST_NAMES else text
    else:
        found = dict(re.findall(r"-(mcpu|mtriple|target)=(\S+)", text))
        triple, model = found.get("mtriple", found.get("target")), found.get("mcpu", "")
        model = "" if model == "native" else model
        name = f"{model or 'generic'}@{triple}" if triple and triple != host_triple() else model
    if name:
        describe_named(name)
    return name


def gpu_name(target: object) -> str:
    """Either "cuda", for whatever GPU runs the module, or a list such as "sm_80,sm_90".
    Empty for a target that is no NVIDIA GPU."""
    if not (text := _text_of(target).lower()).startswith(_CUDA_NAMES):
        return ""
    numbers = sorted({int(number) for number in re.findall(r"\bsm_([0-9]{2,3})a?\b", text)})
    is_known = re.match(r"(cuda|nvptx|gpu)($| )|nvidia/|sm_", text)
    if not is_known or ("sm_" in text and min(numbers, default=0) < OLDEST_GPU):
        hint = f'use "cuda", or an architecture from "sm_{OLDEST_GPU}" on'
        raise RelayError(f"unknown target {text}", code="target", hint=hint)
    return ",".join(f"sm_{number}" for number in numbers) or "cuda"


@cache
def describe_named(name: str) -> Cpu:
    """`name` is an LLVM CPU such as "haswell", or one with its triple after an "@"."""
    model, _, triple = name.partition("@")
    triple = triple or host_triple()
    known = re.fullmatch(r"(x86_64|aarch64|arm64)[\w.-]*", triple) and (
        model == "generic" or tvm.target.codegen.llvm_is_valid_cpu(model, triple)
    )
    if not known or architecture(triple) not in FEATURES:
        raise RelayError(
            f"unknown target {name}",
            code="target",
            hint='name a CPU as LLVM does: "x86-64-v3", "znver4", "neoverse-n1@aarch64-linux-gnu"',
        )
    return _with_features(Cpu(model, triple))


@cache
def describe_host(host: Host) -> Cpu:
    """The model only says how to tune: a virtual machine can have less than it, or more."""
    model = _with_features(Cpu(str(tvm.target.codegen.llvm_get_system_cpu()), host_triple()))
    # What is taken away comes last, and takes with it whatever stands on it.
    attrs = [f"+{name}" for name in host.features if not model.has(name)]
    attrs += [f"-{name}" for name in model.features if name not in host.features]
    own = replace(model, attrs=tuple(attrs), l1_bytes=host.l1_bytes, l2_bytes=host.l2_bytes)
    return _with_features(own)


def _with_features(cpu: Cpu) -> Cpu:
    present = set(map(str, tvm.target.codegen.llvm_get_cpu_features(llvm_target(cpu))))
    return replace(cpu, features=tuple(n for n in FEATURES[cpu.architecture] if n in present))
