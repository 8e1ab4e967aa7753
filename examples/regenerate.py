"""Convert the examples into generated/, or into the folder that is given."""

import runpy
import shutil
import sys
from pathlib import Path

import relay2py

EXAMPLES = Path(__file__).resolve().parent


def regenerate(folder):
    quantised = runpy.run_path(str(EXAMPLES / "quantised_network.py"))
    programs = {
        "tiny_cnn": (EXAMPLES / "tiny_cnn.relay", EXAMPLES / "tiny_cnn.npz"),
        "tree_model": (EXAMPLES / "tree_model.relay", None),
        "growing_loop": (EXAMPLES / "growing_loop.relay", None),
        "quantised_network": (quantised["network"](), quantised["weights"]()),
    }
    for name, (source, params) in programs.items():
        # `convert` keeps a weights folder whose digest is right, even in an earlier layout.
        shutil.rmtree(Path(folder, f"{name}.weights"), ignore_errors=True)
        print(relay2py.convert(source, Path(folder, f"{name}.py"), params))


if __name__ == "__main__":
    regenerate(sys.argv[1] if len(sys.argv) > 1 else EXAMPLES.parent / "generated")
