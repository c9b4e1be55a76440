"""Every error that importer raises on purpose, under one root."""

from collections.abc import Iterable
from difflib import SequenceMatcher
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


class TransformError(ImporterError):
    """A pipeline's `transform` raised an exception, or broke its contract."""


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


def _closeness(word: str, choice: str) -> float:
    """Zero unless one could be a slip for the other, or a longer form of it."""
    short, long = sorted((word.casefold(), choice.casefold()), key=len)
    ratio = SequenceMatcher(None, short, long).ratio()
    related = short in long or (len(long) <= 4 and short[:2] == long[:2])
    return ratio if ratio >= (0.5 if related else 0.7) else 0


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, naming the closest choice; empty when none is close."""
    best = max(choices, key=lambda choice: _closeness(word, choice), default="")
    return f" Did you mean {best!r}?" if best and _closeness(word, best) else ""
