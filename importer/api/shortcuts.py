"""One-call forms of what a Client does."""

import os
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypedDict, Unpack, overload

from importer.api.client import Client
from importer.api.exports import export_settings
from importer.api.sources import Source
from importer.model import Summary
from importer.settings.export import Format
from importer.settings.options import Options
from importer.settings.validation import check_values
from importer.settings.values import checked

P = ParamSpec("P")


class RunArguments(Options, frozen=True, kw_only=True):
    source: Source | None = None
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

    Given a pipeline, `source=` loads another file or table under its rules.
    A run that fails raises an ImporterError. One with rejected rows or failed chunks returns.
    """
    given = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
        if not (isinstance(value, dict) and not value)  # In Python that is the keyword's default.
    }
    check_values({"database": database, "config": config}, "run")
    with Client(database, config) as client:
        return client.run(source, given)


Place = str | os.PathLike[str]


class ExportArguments(TypedDict, total=False):
    database: str | None
    config: Place | None
    format: Format | None
    link_expires: str
    exact: bool
    queued: bool | None
    detach: bool


@overload
def export(table: str, to: Place, **options: Unpack[ExportArguments]) -> Summary: ...
@overload
def export(to: Place, /, *, query: str, **options: Unpack[ExportArguments]) -> Summary: ...
@overload
def export(*, query: str, to: Place, **options: Unpack[ExportArguments]) -> Summary: ...
def export(table: Any = None, to: Any = None, **options: Any) -> Summary:
    """Write a table or a `query` to a path, `s3://…` or `-`. The keywords are the command's flags.

    An export that fails raises an ImporterError, and leaves no file.
    """
    if to is None and options.get("query"):
        table, to = None, table
    database, config = options.pop("database", None), options.pop("config", None)
    check_values({"database": database, "config": config}, "export")
    how = {name: options.pop(name) for name in ("queued", "detach") if name in options}
    wanted = export_settings({"table": table, "to": os.fspath(to or ""), **options})
    with Client(database, config) as client:
        return client.export(wanted, checked(how, Options, "export"))
