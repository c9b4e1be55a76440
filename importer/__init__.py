"""Load large CSV and Parquet files into a database: exact, crash-safe and fast."""

from importer.api.client import Client
from importer.api.shortcuts import export, run
from importer.errors import (
    DatabaseError,
    ImporterError,
    InputError,
    TransformError,
    TransientError,
    UsageError,
)
from importer.model import Summary
from importer.settings.options import Options
from importer.version import __version__

__all__ = [
    "Client",
    "DatabaseError",
    "ImporterError",
    "InputError",
    "Options",
    "Summary",
    "TransformError",
    "TransientError",
    "UsageError",
    "__version__",
    "export",
    "run",
]
