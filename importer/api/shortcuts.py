"""One-call forms of what a Client does."""

import os
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from importer.api.client import Client
from importer.api.sources import Source
from importer.model import Summary
from importer.settings.options import Options

P = ParamSpec("P")


class RunArguments(Options, frozen=True, kw_only=True):
    database: str | None = None
    config: str | os.PathLike[str] | None = None


def _typed_as(
    arguments: Callable[P, object],
) -> Callable[[Callable[..., Summary]], Callable[Concatenate[Source, P], Summary]]:
    """Lets type checkers see the options as keyword arguments, without declaring them again."""
    return lambda function: function


@_typed_as(RunArguments)
def run(source: Source, /, *, database: Any = None, config: Any = None, **options: Any) -> Summary:
    """Import a file, a glob, or a polars or pyarrow table. The keywords are the command's flags.

    A run that fails raises an ImporterError. One with rejected rows or failed chunks returns.
    """
    given = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
    }
    with Client(database, config) as client:
        return client.run(source, given)
