"""One version of one file."""

from msgspec import Struct
from msgspec.structs import replace

from importer.errors import SourceChangedError
from importer.settings.config import Timeouts


class Pinned(Struct, frozen=True, eq=False, omit_defaults=True):
    uri: str
    size: int
    version: str
    modified: float = 0
    """When it was written. Uploading the same bytes again moves this, but maybe not the version."""
    timeout: float = Timeouts().io.amount
    """The seconds to wait for its server. It has no part in equality."""

    def _key(self) -> tuple[str, int, str, float]:
        return self.uri, self.size, self.version, self.modified

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pinned) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def with_timeout(self, seconds: float) -> "Pinned":
        """For a file read from the ledger, where another process's setting was stored."""
        return replace(self, timeout=seconds)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    def same(self, other: "Pinned") -> bool:
        return (self.size, self.version) == (other.size, other.version)

    def changed(self) -> SourceChangedError:
        return SourceChangedError(
            f"{self.uri} changed during the run. Run it again once the file is complete."
        )
