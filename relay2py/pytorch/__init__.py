"""The parts of `relay2py.torch`."""
