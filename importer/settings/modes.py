"""The modes by name, for the layers that need no more. `load/modes.py` has what each does."""

from typing import Literal

ModeName = Literal["upsert", "insert", "sync", "append", "replace"]
APPENDING = ("append",)
"""They match no keys, so loading a row twice adds it twice."""
UPDATING = ("upsert", "sync", "replace")
DELETING = ("sync", "replace")
"""They delete the rows that the file lacks."""
