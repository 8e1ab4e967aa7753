"""Hand-written loop nests for the operators that take a network's time. Used from -O1 on."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
