"""The line counter, as `load` imports it."""

from importer.formats.lines import count_lines

__all__ = ["count_lines"]
