"""The span reader, as `load` imports it."""

from importer.formats.csv.spans import read_span as read

__all__ = ["read"]
