"""Compiling kernels when they are first needed, and keeping them on disk."""
