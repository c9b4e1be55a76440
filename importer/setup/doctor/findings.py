"""What a check reports."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from importer.errors import ImporterError, describe


class Finding(Struct, frozen=True):
    subject: str
    level: Literal["ok", "warning", "problem"]
    """A problem stops runs or puts them at risk. A warning may be as intended."""
    message: str
    fix: str | None = field(default=None, name="mend")


Findings = Iterator[Finding]


def guarded(subject: str, check: Findings, fix: str) -> Findings:
    """A check's findings. An error that ends it is one more, and stops no other check."""
    try:
        yield from check
    except (ImporterError, OSError) as error:
        yield Finding(subject, "problem", describe(error), fix)
