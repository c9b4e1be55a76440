"""The `importer` command: parse, call, show."""

from importer.cli import exports, monitoring, queue, runs, safety, setup, triggers
from importer.cli.root import main

__all__ = ["exports", "main", "monitoring", "queue", "runs", "safety", "setup", "triggers"]
