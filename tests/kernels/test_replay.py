"""benchmarks/replay.py, in a repository of its own that holds a copy of the package."""

import shutil
import subprocess
from pathlib import Path

import pytest
from processes import finish, start_python

ROOT = Path(__file__).parents[2]
NETWORK = """
def @main(%x: Tensor[(60, 32), float32], %w: Tensor[(64, 32), float32]) {
  argmax(nn.dense(%x, %w, units=64), axis=[1])
}
"""

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="the check reads revisions by git")


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay") / "project"
    for part in ("relay2py", "benchmarks"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "zoo").mkdir()
    (folder / "zoo" / "net.relay").write_text(NETWORK)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def project(committed):
    yield committed
    subprocess.run(["git", "checkout", "."], cwd=committed, check=True, capture_output=True)


def append(path, line):
    path.write_text(f"{path.read_text()}\n{line}\n")


def replay(project, *args):
    options = ["--zoo", "zoo", "--cpu", "x86-64-v3@x86_64-linux-gnu"]
    return finish(start_python("", "benchmarks/replay.py", *args, *options, cwd=project))


def test_a_changed_schedule_is_listed_and_nothing_else(project):
    append(project / "relay2py/kernels/schedules/machine.py", "MAX_HEIGHT = 3")
    status, out, errors = replay(project)
    assert status == 1, errors
    listed, summary = out.splitlines()
    assert listed.split()[:2] == ["altered", "zoo/net"] and "dense" in listed.split()[-1]
    assert summary.startswith("2 kernels") and summary.endswith("1 altered, 0 added, 0 gone")


def test_a_change_that_leaves_the_code_alone_passes(project):
    append(project / "relay2py/kernels/schedules/machine.py", "UNUSED = 3")
    status, out, errors = replay(project)
    assert status == 0, errors
    assert out.startswith("2 kernels") and out.endswith("0 altered, 0 added, 0 gone\n")


def test_a_tree_that_cannot_compile_is_an_error(project):
    append(project / "relay2py/kernels/schedules/machine.py", "raise SystemExit('broken')")
    status, out, errors = replay(project)
    assert (status, out) == (2, "")
    assert "the working tree could not compile" in errors and "broken" in errors


def test_an_unknown_revision_is_an_error(project):
    status, _, errors = replay(project, "no-such-branch")
    assert status == 2 and "cannot read the revision no-such-branch" in errors


def test_kernels_are_matched_by_code_then_by_name(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from replay import Kernel, differences

    before = ["add k1 aa", "dense k2 bb", "conv k3 cc", "exp k4 dd"]
    after = ["plus k5 aa", "project k2 ee", "conv k6 ff", "log k7 gg"]
    found = differences(*[[Kernel(*row.split()) for row in side] for side in (before, after)])
    assert found == [("altered", "project"), ("altered", "conv"), ("added", "log"), ("gone", "exp")]
