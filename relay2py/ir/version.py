"""The version of what users store: generated modules and their weights."""

FORMAT_VERSION = 1
