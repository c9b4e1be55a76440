"""The `importer` command: parse, call, show."""

from importer.cli import exports, queue, runs, safety, setup, triggers, watching
from importer.cli.root import main

__all__ = ["exports", "main", "queue", "runs", "safety", "setup", "triggers", "watching"]
