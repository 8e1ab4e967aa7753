import errno
import itertools
import os
import resource
import shutil
import stat
import tempfile
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from processes import in_fork, start_fork
from support import compile_text

import relay2py
from relay2py.cli import cli
from relay2py.kernels import compiler
from relay2py.runtime import registry
from relay2py.runtime.cpu import Cpu
from relay2py.runtime.host import host
from relay2py.runtime.jit import cache, kernels
from relay2py.runtime.jit.targets import resolve
from relay2py.runtime.spec import KernelSpec, Mode

# Only forked children run this, so each finds its kernels unregistered.
MODEL = "def @main(%x: Tensor[(1013), int16]) { abs(negative(%x)) }"
X = np.arange(-500, 513, dtype="int16")
OWNER, READER = 61001, 61002
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture
def home(monkeypatch):
    """The cache's folder, not yet made, in a place that other users can reach."""
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        monkeypatch.setenv("RELAY2PY_CACHE_DIR", f"{parent}/cache")
        yield Path(parent, "cache")


@pytest.fixture(scope="module")
def module():
    """Another user may be unable to read Python's files, so all that compiling needs is loaded."""
    made = compile_text(MODEL, level=0)
    for kernel in made.program.kernels.values():
        compiler.compile_kernel(kernel.spec, resolve())
    compile_text("def @main(%x: int16) { abs(%x) }").main(1)
    return made


def use(module, prepare=lambda: None, user=None):
    """Check the module's result. Gives how many kernels were compiled, and the warnings."""
    compiled, compile_kernel = [], compiler.compile_kernel
    compiler.compile_kernel = lambda *args: compiled.append(args) or compile_kernel(*args)
    prepare()
    if user and os.geteuid() == 0:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = module.main(X).numpy()
    assert result.tolist() == abs(X).tolist()
    return len(compiled), [str(warning.message) for warning in caught]


def command(*words):
    done = CliRunner().invoke(cli, ["cache", *map(str, words)], catch_exceptions=False)
    assert done.exit_code == 0
    return done.output


def stored(home):
    return relay2py.convert(relay2py.parse(MODEL), home.parent / "model.py", opt_level=0)


def test_the_key_covers_the_kernel_the_cpu_and_the_versions(monkeypatch):
    spec, cpu = KernelSpec("k", "text", Mode(1)), Cpu("haswell", "x86_64-linux-gnu")
    modes = [Mode(2), Mode(1, precision="exact")]
    specs = [spec, replace(spec, text="other"), *[replace(spec, mode=mode) for mode in modes]]
    changes = [{"model": "znver4"}, {"attrs": ("-fma",)}, {"l2_bytes": 1 << 20}]
    cpus = [cpu, *[replace(cpu, **change) for change in changes]]
    keys = {kernels.key_of(*pair) for pair in itertools.product(specs, cpus)}
    monkeypatch.setattr(cache, "toolchain", cache.toolchain.__wrapped__)
    monkeypatch.setattr(cache, "VERSION", "99")
    keys.add(kernels.key_of(spec, cpu))
    monkeypatch.setattr(cache.metadata, "version", lambda _: "99")
    assert len({*keys, kernels.key_of(spec, cpu)}) == 18


def test_the_key_covers_our_own_code_in_a_folder_or_a_zip(tmp_path):
    parts = ("base", "runtime", "ir", "ops/nn", "readers/text", "check", "kernels/schedules")
    package, digests = tmp_path / "package", set()
    for part in parts:
        (package / part).mkdir(parents=True)
    for part in parts:
        (package / part / "rule.py").write_text("pass")
        zipped = zipfile.Path(shutil.make_archive(tmp_path / "zipped", "zip", package))
        assert cache.code_digest(zipped) == cache.code_digest(package)
        digests.add(cache.code_digest(package))
    assert len(digests) == len(parts)


def test_a_damaged_entry_is_a_miss_and_is_mended(home, module):
    assert in_fork(use, module) == (2, [])
    first, second = home.glob("*.kernel")
    whole = first.read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for damaged in (b"", whole[: len(whole) // 2], flipped, second.read_bytes()):
        first.write_bytes(damaged)
        assert in_fork(use, module) == (1, [])
    assert in_fork(use, module) == (0, [])


def test_eight_processes_fill_one_cache(home, module):
    for wait in [start_fork(use, module) for _ in range(8)]:
        assert wait()[1] == []
    assert sorted(path.suffix for path in home.iterdir()) == [".cpu", ".kernel", ".kernel"]
    assert in_fork(use, module) == (0, [])


def fill_disk():
    def replace(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.replace = replace


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("fault", [fill_disk, limit_file_size, None])
def test_a_full_or_read_only_folder_gives_one_warning(home, module, fault):
    home.mkdir(mode=0o700 if fault else 0o555)
    count, (warning,) = in_fork(use, module, fault) if fault else in_fork(use, module, int, READER)
    assert count == 2
    assert "cannot write to the kernel cache" in warning
    assert list(home.iterdir()) == []


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="objects go through a file")
def test_compiling_needs_no_temporary_folder(home, module):
    assert in_fork(use, module, lambda: setattr(tempfile, "tempdir", f"{home}/absent")) == (2, [])


def test_the_cache_is_private_whatever_the_umask(home, module):
    in_fork(use, module, lambda: os.umask(0))
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (home, *home.iterdir())]
    assert modes == [0o700, 0o600, 0o600, 0o600]


@pytest.mark.parametrize(
    "expose",
    [
        lambda path: path.chmod(0o666),
        pytest.param(lambda path: os.chown(path, OWNER, OWNER), marks=as_root),
    ],
)
def test_code_that_another_user_could_have_written_is_not_loaded(home, module, expose):
    in_fork(use, module)
    for path in home.iterdir():
        expose(path)
    count, (warning,) = in_fork(use, module)
    assert (count, "another user" in warning) == (2, True)


def test_what_was_used_longest_ago_is_evicted(home, monkeypatch):
    monkeypatch.setenv("RELAY2PY_CACHE_MB", "1")
    home.mkdir()
    records, abandoned = home / "records.json", home / f"{'f' * 32}.x1.partial"
    for path in (records, abandoned):
        path.touch()
        os.utime(path, (0, 0))
    keys = [f"{number:032x}.kernel" for number in range(60)]
    for age, key in enumerate(keys):
        cache.write(key, bytes(50_000))
        os.utime(home / key, (age, age))
        assert cache.read(keys[0])
        assert sum(path.stat().st_size for path in home.iterdir()) <= 2**20
    assert [bool(cache.read(keys[i])) for i in (1, -10, -1)] == [False, True, True]
    assert (records.exists(), abandoned.exists()) == (True, False)


def test_the_command_shows_and_clears_only_kernels(home):
    assert "kernels: 0" in command()
    cache.write("a" * 32 + ".kernel", bytes(2**20))
    (home / "records.json").touch()
    assert f"{home}\nkernels: 1\nsize:    1.0 MB of 1024 MB" in command()
    command("clear")
    assert [path.name for path in home.iterdir()] == ["records.json"]


def test_a_warmed_folder_is_moved_and_read_by_another_user(home, module, monkeypatch):
    assert "2 kernels" in command("warm", stored(home))
    moved = Path(shutil.move(home, home.with_name("deployed")))
    for path in (*moved.iterdir(), moved):
        path.chmod(path.stat().st_mode & 0o555)
        if os.geteuid() == 0:
            os.chown(path, OWNER, OWNER)
    monkeypatch.setenv("RELAY2PY_CACHE_DIR", str(moved))
    assert in_fork(use, module, int, READER) == (0, [])


def test_warming_for_another_cpu_runs_nothing(home, module, monkeypatch):
    path = stored(home)
    path.write_text(path.read_text() + "raise SystemExit(9)\n")
    command("warm", path, "--target", "neoverse-n1@aarch64-linux-gnu")
    command("warm", path, "--target", "generic")
    assert len(list(home.glob("*.kernel"))) == 4
    assert in_fork(use, module, lambda: os.environ.update(RELAY2PY_CPU="generic")) == (0, [])


def test_the_best_warmed_kernels_that_this_cpu_can_run_are_used(home, module):
    names = ["x86-64", "x86-64-v2", "bdver4", "diamondrapids", "generic@aarch64-linux-gnu"]
    if host().architecture != "x86_64" or {"xop", "egpr"} & set(host().features):
        pytest.skip("needs an x86 CPU that has neither XOP nor APX")
    for name in names:
        command("warm", stored(home), "--target", name)

    def loaded_code():
        codes, register = set(), registry.register
        registry.register = lambda made, **how: (codes.add(made.code), register(made, **how))
        assert use(module) == (0, [])
        return codes

    specs = [kernel.spec for kernel in module.program.kernels.values()]
    best = {kernels.cached(spec, resolve("x86-64-v2")).code for spec in specs}
    assert in_fork(loaded_code) == best


def test_warming_fails_if_it_cannot_do_its_job(home, monkeypatch):
    with pytest.raises(relay2py.RelayError, match="not a module that relay2py generated"):
        command("warm", __file__)
    monkeypatch.setenv("RELAY2PY_CACHE_MB", "0")
    with pytest.raises(relay2py.RelayError, match="could not take 2 of the 2"):
        command("warm", stored(home))


def test_after_warm_up_a_call_needs_neither_cache_nor_compiler(home, module):
    def warm_then_remove():
        module.warm_up()
        shutil.rmtree(home)
        compiler.compile_kernel = None

    assert in_fork(use, module, warm_then_remove) == (2, [])
