"""The `importer` command: parse, call, show."""

from importer.cli import monitoring, queue, runs, setup, triggers
from importer.cli.root import main

__all__ = ["main", "monitoring", "queue", "runs", "setup", "triggers"]
