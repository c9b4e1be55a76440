"""Every error that importer raises on purpose, under one root."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importer.model import Summary


class ImporterError(Exception):
    """The root. Its text is a whole message for a person, and never holds a password."""

    exit_code = 1
    summary: "Summary | None" = None
    """The run that this error ended, if it had begun."""


class UsageError(ImporterError):
    """A flag, an argument or a setting is wrong."""

    exit_code = 2


class InputError(ImporterError):
    """The source cannot be loaded as it is."""


class SourceMissingError(InputError):
    """The source does not exist."""


class SourceChangedError(InputError):
    """The source is no longer the version that the run started with."""


class DatabaseError(ImporterError):
    """The database refused, and would refuse again."""


class RefusedError(DatabaseError):
    """The database refused a statement because of the values in some row."""

    def __init__(self, message: str, column: str | None = None) -> None:
        super().__init__(message)
        self.column = column


class TransientError(ImporterError):
    """A failure that may pass by itself, such as a deadlock or a timeout."""


class LockedError(TransientError):
    """Another transaction holds a lock that this one needs."""


class TimedOutError(TransientError):
    """A statement or a job took longer than the timeouts allow."""


class WorkerLostError(TransientError):
    """The process that had claimed a job never reported back."""


class UnreachableError(TransientError):
    """A server is down, or the connection to it broke."""


class DisplacedError(ImporterError):
    """Another process or a newer run has taken over the work, so this one must write nothing."""


def describe(error: BaseException) -> str:
    """Any error as a message for a person."""
    if isinstance(error, ImporterError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}."
    return f"Unexpected {type(error).__name__}: {error}"


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, naming the closest choice; empty when none is close."""
    found = get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {found[0]!r}?" if found else ""
