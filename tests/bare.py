"""A Python that has what an exported wheel requires, and neither TVM nor relay2py."""

import os
import subprocess
import sys
import textwrap
import zipfile
from importlib import metadata
from pathlib import Path

REQUIRED = ("numpy", "apache-tvm-ffi", "apache-tvm-ffi-orcjit", "typing-extensions")
AARCH64 = os.environ.get("RELAY2PY_AARCH64_PYTHON")  # As .ci/aarch64 makes one.


class Bare:
    def __init__(self, folder, *, also=(), python=None):
        """`python` is another interpreter, which has the requirements itself."""
        self.site, self.python = Path(folder, "site"), python
        self.site.mkdir(parents=True)
        for name in (*REQUIRED, *also) if python is None else ():
            distribution = metadata.distribution(name)
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                (self.site / top).symlink_to(distribution.locate_file(top))

    def install(self, *wheels):
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.site)
        return self

    def start(self, code, *, through=(), **variables):
        python = [self.python] if self.python else [*through, sys.executable, "-S"]
        return subprocess.run(
            [*python, "-c", textwrap.dedent(code)],
            cwd=self.site.parent,
            env={"PYTHONPATH": str(self.site), "TVM_NUM_THREADS": "2", **variables},
            capture_output=True,
            text=True,
            timeout=3000 if self.python else 300,
        )

    def run(self, code, **how):
        """What the code prints. It must end well."""
        done = self.start(code, **how)
        assert done.returncode == 0, done.stderr
        return done.stdout
