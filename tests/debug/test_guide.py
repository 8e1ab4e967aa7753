"""The commands and the code in docs/debugging.md do what it says."""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(language):
    guide = (ROOT / "docs/debugging.md").read_text("utf-8")
    return re.findall(f"```{language}\n(.*?)```", guide, re.DOTALL)


def test_the_guide(command):
    shutil.copytree(ROOT / "examples/debugging", ".", dirs_exist_ok=True)
    statuses = []
    for entry in re.split(r"^\$ ", "".join(blocks("console")), flags=re.MULTILINE)[1:]:
        line, _, shown = entry.partition("\n")
        program, *args = shlex.split(line)
        if program == "python":
            runpy.run_path(args[0])
            continue
        result = command(*args) if program == "relay2py" else None
        output = result.stdout if result else Path(args[0]).read_text()
        assert doctest.OutputChecker().check_output(shown, output, LOOSELY), f"{line}\n{output}"
        if args[0] == "debug":
            statuses.append(result.exit_code)
    assert statuses == [1, 0, 1, 1]
    for code in blocks("python"):
        exec(code, {})
