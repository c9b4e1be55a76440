"""One version of one file."""

from msgspec import Struct

from importer.errors import SourceChangedError


class Pinned(Struct, frozen=True):
    uri: str
    size: int
    version: str
    modified: float = 0
    """When it was written. Uploading the same bytes again moves this, but not the version."""

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    def same(self, other: "Pinned") -> bool:
        return (self.size, self.version) == (other.size, other.version)

    def changed(self) -> SourceChangedError:
        return SourceChangedError(
            f"{self.uri} changed during the run. Run it again once the file is complete."
        )
