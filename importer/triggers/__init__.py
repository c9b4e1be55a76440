"""Starting pipelines by themselves: on a schedule, on an S3 event, or on finding a new file."""

from importer.triggers.handler import handle_event

__all__ = ["handle_event"]
