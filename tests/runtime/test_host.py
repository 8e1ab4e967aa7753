"""What the runtime finds out about its machine. LLVM and Linux are the peers."""

import platform
import subprocess

import numpy as np
import pytest
import tvm

import relay2py
from relay2py.kernels.target import describe_host
from relay2py.runtime import threads
from relay2py.runtime.features import EAX, FEATURES
from relay2py.runtime.host import Host, cache_sizes, host, x86_features

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="asks an x86 CPU")


@on_x86
def test_the_features_are_those_that_llvm_finds():
    found = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    assert list(host().features) == [name for name in FEATURES["x86_64"] if found[name]]


def test_registers_that_the_system_does_not_save_hide_their_features():
    def cpuid(leaf, subleaf, register):
        return 0xFFFF_FFFF

    everything, without_zmm, without_ymm = (
        x86_features(cpuid, lambda: saved) for saved in (0xFFFF_FFFF, 0x7, 0x3)
    )
    assert everything == set(FEATURES["x86_64"])
    assert {"avx2", "fma"} <= without_zmm
    assert not [name for name in without_zmm if name.startswith(("avx512", "amx"))]
    assert ("avx2" in without_ymm, "bmi2" in without_ymm) == (False, True)


def test_a_leaf_that_the_cpu_lacks_is_not_read():
    def cpuid(leaf, subleaf, register):
        return 1 if (leaf, register) == (0, EAX) else 0xFFFF_FFFF

    assert {"avx", "avx2"} & x86_features(cpuid, lambda: 0xFF) == {"avx"}


@on_x86
def test_kernels_are_compiled_for_the_features_whatever_the_model():
    haswell = ("avx", "avx2", "f16c", "fma", "sse", "sse2", "sse3", "sse4.1", "sse4.2", "ssse3")
    cpu = describe_host(Host("x86_64", (*haswell, "avxvnni"), "", 48 << 10, 2 << 20))
    assert set(cpu.features) == {*haswell, "avxvnni"}
    assert (cpu.lanes, cpu.l1_bytes, cpu.l2_bytes) == (8, 48 << 10, 2 << 20)


@on_x86
@pytest.mark.parametrize(("name", "feature"), [("bdver2", "xop"), ("diamondrapids", "egpr")])
def test_a_target_that_cannot_run_here_names_what_is_lacking(name, feature):
    if feature in host().features:
        pytest.skip(f"this CPU has {feature}")
    program = relay2py.parse("def @main(%x: Tensor[(64), float32]) { multiply(%x, %x) }")
    with pytest.raises(relay2py.RelayError, match=f"lacks .*{feature}"):
        relay2py.compile(program, target=name).main(np.ones(64, "float32"))


def test_the_cache_sizes_are_the_c_librarys():
    asked = [["getconf", name] for name in ("LEVEL1_DCACHE_SIZE", "LEVEL2_CACHE_SIZE")]
    sizes = [subprocess.run(words, capture_output=True, text=True).stdout for words in asked]
    if not all(size.strip().isdecimal() and int(size) for size in sizes):
        pytest.skip("the C library does not know them")
    assert [host().l1_bytes, host().l2_bytes] == list(map(int, sizes))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_the_instruction_cache_is_not_counted(tmp_path):
    for index, row in enumerate(
        [(1, "Data", "48K"), (1, "Instruction", "32K"), (2, "Unified", "")]
    ):
        write(tmp_path / f"index{index}", dict(zip(("level", "type", "size"), row)))
    assert cache_sizes(tmp_path) == {1: 48 << 10}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, [3]),
        ("0::/hidden/by/a/container", {"cpu.max": "50000 100000"}, [1]),
        (
            "3:memory:/a\n2:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": 400000, "cpu,cpuacct/a/cpu.cfs_period_us": 100000},
            [4],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, []),
    ],
)
def test_a_control_groups_quota_is_found(tmp_path, membership, files, cores):
    write(tmp_path, {"membership": membership, **files})
    assert list(threads.quotas(tmp_path / "membership", tmp_path)) == cores


def test_a_quota_bounds_the_threads(monkeypatch):
    for name in ("TVM_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "quotas", lambda *_: [8, 3])
    assert threads.thread_count() == 3
