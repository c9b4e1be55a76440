"""The key that signs what importer stores. It is kept where the database cannot reach."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from importer.errors import UsageError
from importer.settings.config import Config

VARIABLE = "IMPORTER_SECRET"


@dataclass(frozen=True)
class Key:
    value: str = field(repr=False)
    origin: str
    """The setting or the file that it came from."""
    file: Path | None = None


def places(config: Config) -> list[Path]:
    """Where a key file may be. The later ones serve a process that has no home to write in."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    folders = [
        Path(state, "importer"),
        Path(config.pipelines).absolute().parent / ".importer",
        Path(os.environ.get("TMPDIR") or "/tmp", f"importer-{os.getuid()}").absolute(),
    ]
    return [folder / "secret" for folder in folders if folder.is_absolute()]


def _create(path: Path) -> None:
    """A link appears whole and replaces nothing, so processes that race end with one key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Its mode is 0600.
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)


def _read(path: Path) -> Key | None:
    with path.open(encoding="utf-8", errors="surrogateescape") as stream:
        # In a shared folder, another user could have planted a key that they know.
        if os.fstat(stream.fileno()).st_uid not in (os.getuid(), 0):
            return None
        if not (value := stream.read().strip()):
            raise UsageError(f"The key file {path} is empty. Restore it, or delete it.")
    return Key(value, str(path), path)


def find(config: Config, create: bool = False) -> Key | None:
    """The key that is set, else that of the first place which has one or can take one."""
    if value := os.environ.get(VARIABLE, "").strip():
        return Key(value, VARIABLE)
    if config.secret:
        return Key(config.secret.strip(), "`secret` in the config")
    for path in places(config):
        with suppress(OSError):
            if create and not path.exists():
                _create(path)
            if key := _read(path):
                return key
    return None


def require(config: Config) -> Key:
    if key := find(config, create=True):
        return key
    raise UsageError(
        f"There is nowhere to keep the key that signs runs: {places(config)[0]} cannot be written."
        f" Set {VARIABLE} to a long random text."
    )
