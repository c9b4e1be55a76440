"""The `importer` command: parse, call, show."""

from importer.cli import queue, runs
from importer.cli.root import main

__all__ = ["main", "queue", "runs"]
