"""The `nn.*` operators."""
