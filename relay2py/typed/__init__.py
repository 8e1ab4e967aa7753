"""Giving one call its type and its value, which readers, the checker and passes all do."""
