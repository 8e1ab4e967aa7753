"""Run a program that calls an operator which only a vendor's fork of TVM had."""

from pathlib import Path

import acme_ops

import relay2py

module = relay2py.compile(Path(__file__).with_name("net.relay"), pyfuncs=acme_ops)
print(module.main([-1.0, 0.3, 0.6, 2.0]).numpy())
