"""The `importer` command: parse, call, show."""

from importer.cli import runs
from importer.cli.root import main

__all__ = ["main", "runs"]
