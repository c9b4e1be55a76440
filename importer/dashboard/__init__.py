"""The web page: a thin layer over the API, rendered on the server."""

from importer.dashboard.app import create_app, listen
from importer.dashboard.gate import Gate

__all__ = ["Gate", "create_app", "listen"]
