"""Exported wheels, run where there is no compiler. The expected values are NumPy's."""

import base64
import csv
import hashlib
import platform
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes

import numpy as np
import pytest
from bare import AARCH64, Bare
from processes import finish, start_python
from support import random

import relay2py
from relay2py import RelayError
from relay2py.runtime.host import host

MODEL = """
def @main(%x: Tensor[(?, 96), float32], %w: Tensor[(128, 96), float32]) {
  nn.softmax(nn.relu(nn.dense(%x, %w)))
}
def @convolve(%x: Tensor[(1, 32, 12, 12), float32]) {
  nn.conv2d(%x, full(0.25f, shape=[32, 32, 3, 3], dtype="float32"), padding=[1, 1])
}
def @ranked(%x: Tensor[(?), int32]) { sort(%x, is_ascend=False) }
def @share(%a: int32, %b: int32) { divide(%a, %b) }
def @upto(%n: int32) -> List[int32] {
  if (equal(%n, 0)) { Nil } else { Cons(%n, @upto(subtract(%n, 1))) }
}
def @quantised(%x: Tensor[(4, 8), int8], %y: Tensor[(3, 8), int8]) {
  qnn.dense(%x, %y, 1, 0, 0.5f, 0.5f, units=3, out_dtype="int32")
}
def @halved(%x: Tensor[(5), float64]) { multiply(cast(%x, dtype="float16"), 0.5f16) }
"""
W = random(128, 96) / 8
CHECKS = """
import multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np
import net

w, rng = np.load("w.npy"), np.random.default_rng(0)

def check(rows, main=net.main):
    x = np.random.default_rng(rows).standard_normal((rows, 96), "float32")
    powers = np.exp(np.maximum(x @ w.T, 0))
    np.testing.assert_allclose(main(x).numpy(), powers / powers.sum(1, keepdims=True), atol=1e-6)
"""
EVERYTHING = """
with ThreadPoolExecutor(3) as pool:
    list(pool.map(check, [1, 7, 300, 0, 64, 129]))
image = rng.standard_normal((1, 32, 12, 12), "float32")
windows = np.lib.stride_tricks.sliding_window_view(np.pad(image[0].sum(0), 1), (3, 3))
np.testing.assert_allclose(net.convolve(image).numpy()[0, 5], windows.sum((2, 3)) / 4, atol=1e-4)
assert net.ranked([3, 9, -1, 4]).numpy().tolist() == [9, 4, 3, -1]
assert net.upto(3000).fields[1].fields[0].numpy() == 2999
a, b = rng.integers(-128, 128, (4, 8), "int8"), rng.integers(-128, 128, (3, 8), "int8")
assert (net.quantised(a, b).numpy() == (a.astype(int) - 1) @ b.T).all()
x = rng.standard_normal(5)
assert (net.halved(x).numpy() == x.astype("float16") / 2).all()
try:
    net.share(1, 0)
except net.rt.RelayError as error:
    print(error.line, error.code)
assert not {"tvm", "relay2py"} & set(sys.modules)
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="exports for x86-64")


def export(folder, text=MODEL, params=None, name="net", **options):
    params = {"w": W} if text is MODEL and params is None else params
    return relay2py.export(relay2py.parse(text), folder, params, name, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return export(tmp_path_factory.mktemp("dist"))


@pytest.fixture
def bare(tmp_path, wheel):
    np.save(tmp_path / "w.npy", W)
    return Bare(tmp_path).install(wheel)


def test_all_that_a_module_does_works_without_a_compiler(bare):
    assert bare.run(CHECKS + EVERYTHING) == "9 run\n"


@pytest.mark.skipif(not AARCH64, reason="needs qemu: see .ci/aarch64")
def test_it_all_works_on_aarch64(tmp_path):
    wheel = export(tmp_path / "dist", targets=["aarch64", "neoverse-n1"])
    assert wheel.name == "net-0.1.0-py3-none-manylinux_2_28_aarch64.whl"
    np.save(tmp_path / "w.npy", W)
    arm = Bare(tmp_path, python=AARCH64).install(wheel)
    chosen = "from net._relay2py.runtime import supply; print(supply.shipped_variant().cpu.model)"
    for cpu, model in [("cortex-a53", "generic"), ("neoverse-n1", "neoverse-n1")]:
        assert arm.run(CHECKS + EVERYTHING + chosen, QEMU_CPU=cpu) == f"9 run\n{model}\n"
    if platform.machine() != "aarch64":
        assert (
            "exported for aarch64" in Bare(tmp_path / "x").install(wheel).start("import net").stderr
        )


def test_forked_and_spawned_workers_are_handed_its_functions(bare):
    bare.run(f"""{CHECKS}
check(500)
for method in ("fork", "spawn"):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        check(500, lambda x: pool.submit(net.main, x).result())
""")


def test_it_is_a_standard_wheel(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    info = "net-0.1.0.dist-info"
    *rows, _ = csv.reader(members.pop(f"{info}/RECORD").decode().splitlines())
    sums = {name: hashlib.sha256(data).digest() for name, data in members.items()}
    assert {name: base64.urlsafe_b64decode(f"{text[7:]}=") for name, text, _ in rows} == sums
    about = message_from_bytes(members[f"{info}/METADATA"])
    required = [text.partition(">")[0] for text in about.get_all("Requires-Dist")]
    assert required == ["apache-tvm-ffi", "apache-tvm-ffi-orcjit", "numpy"]
    assert b"Apache License" in members[f"{info}/licenses/{about['License-File']}"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path, wheel], check=True)
    converted = relay2py.convert(relay2py.parse(MODEL), tmp_path / "made" / "net.py", {"w": W})
    own = converted.read_text().replace("from relay2py ", "from net._relay2py ")
    assert (tmp_path / "net" / "__init__.py").read_text() == own


def test_the_command_gives_the_same_bytes_from_an_empty_cache(tmp_path):
    text = MODEL.partition("def @convolve")[0]
    (tmp_path / "net.relay").write_text(text)
    np.savez(tmp_path / "w.npz", w=W)
    words = ["-m", "relay2py", "export", "net.relay", "--params", "w.npz", "-o", "dist"]
    process = start_python("", *words, cwd=tmp_path, RELAY2PY_CACHE_DIR="empty", PYTHONHASHSEED="7")
    assert finish(process)[::2] == (0, "")
    (theirs,) = (tmp_path / "dist").iterdir()
    ours = relay2py.export(tmp_path / "net.relay", tmp_path / "other", {"w": W})
    assert (ours.name, ours.read_bytes()) == (theirs.name, theirs.read_bytes())


def test_weights_are_mapped_as_packed_and_nothing_is_written(bare):
    printed = bare.run(
        f"""
import sys
sys.addaudithook(lambda event, args: event in ("open", "os.mkdir") and (
    event == "os.mkdir" or args[2] & 3) and print("wrote", args[0]))
{CHECKS}
from net._relay2py.runtime import registry, supply
registry.empty = None  # Which packing would need.
check(9)
print(supply.shipped_variant().packed in open("/proc/self/maps").read())
""",
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert printed == "True\n"


@on_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu")
def test_the_best_kernels_that_the_cpu_can_run_are_chosen(bare):
    code = f"{CHECKS}\ncheck(33)\nprint(net._relay2py.runtime.supply.shipped_variant().cpu.model)"
    qemu = shutil.which("qemu-x86_64")
    assert bare.run(code) == ("x86-64-v4\n" if "avx512vl" in host().features else "x86-64-v3\n")
    assert bare.run(code, RELAY2PY_CPU="x86-64-v3") == "x86-64-v3\n"
    assert bare.run(code, through=[qemu, "-cpu", "Haswell"]) == "x86-64-v3\n"
    refused = bare.start("import net", through=[qemu, "-cpu", "SandyBridge"])
    assert refused.returncode == 1
    assert "this CPU lacks avx2, bmi, bmi2, f16c, fma, lzcnt, movbe" in refused.stderr


@on_x86
def test_weights_can_be_packed_for_a_cpu_that_this_one_is_not(tmp_path, monkeypatch):
    text = MODEL.partition("def @ranked")[0]
    own = export(tmp_path / "own", text, {"w": W}, targets="x86-64-v3")
    monkeypatch.setattr("relay2py.runtime.host.lacking", lambda cpu: ["avx2"])
    other = export(tmp_path / "other", text, {"w": W}, targets="x86-64-v3")
    assert own.read_bytes() == other.read_bytes()


def test_damage_to_any_file_that_it_uses_is_an_error(bare):
    code = f"""
        try:
            exec({CHECKS!r})
            check(5)
        except Exception as error:
            print(type(error).__name__)"""
    files = [p for p in (bare.site / "net").rglob("*") if p.is_file() and p.suffix != ".py"]
    outcomes = []
    for path in files:
        whole, middle = path.read_bytes(), path.stat().st_size // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for damaged in (flipped, whole[:middle]):
            path.write_bytes(damaged)
            outcomes.append(bare.run(code, PYTHONDONTWRITEBYTECODE="1"))
        path.write_bytes(whole)
    assert set(outcomes) <= {"RelayError\n", ""}
    # The index, the core, one CPU's kernels, and two folders of weights with two files each.
    assert outcomes.count("RelayError\n") == 2 * 7


@on_x86
def test_wheels_that_pack_differently_work_beside_each_other_and_tvm(tmp_path):
    text = MODEL.partition("def @convolve")[0]
    site = Bare(tmp_path).install(
        export(tmp_path, text, {"w": W}, targets="x86-64-v2"),
        export(tmp_path, text, {"w": W}, name="other", targets="x86-64-v3"),
    )
    np.save(tmp_path / "w.npy", W)
    code = f"""import sys; sys.path.append("site")
{CHECKS}
import other, tvm_ffi
check(500)
threads = len(os.listdir("/proc/self/task"))
check(500, other.main)
assert len(os.listdir("/proc/self/task")) == threads
assert set(net.program.kernels) == set(other.program.kernels)
assert all(tvm_ffi.get_global_func(name) for name in net.program.kernels)
import relay2py, tvm
check(50, relay2py.compile(relay2py.parse({text!r}), {{"w": w}}).main)
assert isinstance(other.main(w), tvm.runtime.Tensor)
check(50)
"""
    assert finish(start_python(code, cwd=site.site.parent)) == (0, "", "")


def test_a_generated_module_is_exported_with_its_edits(tmp_path):
    text = "def @main(%x: Tensor[(3), float32]) { clip(%x, a_min=0f, a_max=2f) }"
    path = relay2py.convert(relay2py.parse(text), tmp_path / "clipper.py")
    mine = "\nimport math\n\ndef mine():\n    return math.tau\n"
    path.write_text(path.read_text().replace("a_max=2", "a_max=5") + mine)
    bare = Bare(tmp_path / "run").install(relay2py.export(path, tmp_path))
    code = "import clipper; print(clipper.main([-1, 3, 9]).numpy(), round(clipper.mine()))"
    assert bare.run(code) == "[0. 3. 5.] 6\n"
    installed = bare.site / "clipper" / "__init__.py"
    installed.write_text(installed.read_text().replace("a_max=5", "a_max=77"))
    assert "edited after export" in bare.start(code).stderr
    with pytest.raises(RelayError, match="no params"):
        relay2py.export(path, tmp_path, opt_level=0)


def test_a_live_module_is_exported(tmp_path):
    live = relay2py.compile(relay2py.parse(MODEL.partition("def @convolve")[0]), {"w": W})
    np.save(tmp_path / "w.npy", W)
    Bare(tmp_path).install(relay2py.export(live, tmp_path, name="net")).run(CHECKS + "check(3)")


def test_bfloat16_brings_its_package(tmp_path):
    text = 'def @main(%x: Tensor[(2), float32]) { cast(%x, dtype="bfloat16") }'
    wheel = export(tmp_path, text)
    assert (
        b"Requires-Dist: ml_dtypes"
        in zipfile.Path(wheel, "net-0.1.0.dist-info/METADATA").read_bytes()
    )
    bare = Bare(tmp_path, also=["ml_dtypes"]).install(wheel)
    assert bare.run("import net; print(net.main([1.001, -3]).numpy())") == "[1 -3]\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "json"}, "Python's own"),
        ({"name": "a.b"}, "could not import"),
        ({"name": "../up"}, "letters and digits"),
        ({"version": "new"}, "no version"),
        ({"targets": ["x86-64-v3", "neoverse-n1"]}, "both x86-64 and aarch64"),
        ({"targets": "apple-m1@arm64-apple-darwin"}, "Linux"),
        ({"targets": "pentium9"}, "unknown target"),
        ({"licences": ["absent.txt"]}, "absent.txt"),
    ],
)
def test_what_cannot_be_a_wheel_is_refused(tmp_path, options, words):
    with pytest.raises(RelayError, match=words):
        export(tmp_path, "def @main(%x: int8) { negative(%x) }", **options)
    assert list(tmp_path.iterdir()) == []
