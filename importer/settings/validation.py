"""Refusing settings that would have no effect.

These checks run where a user gives settings. The structs do not repeat them, because the ledger
decodes its stored runs with those.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from importer.errors import UsageError
from importer.settings.modes import DELETING, UPDATING
from importer.settings.options import Options, RunOptions, names

MAY_BE_EMPTY = ("quote", "escape", "null")
EXPORT_OPTIONS = (*RunOptions.__struct_fields__, "format", "timezone")
"""The options that exports share with loads."""
MODES = {
    "max_deleted": DELETING,
    "max_changed": UPDATING,
    "max_jump": UPDATING,
    "cascade": UPDATING,
}
"""The modes in which an option has an effect, where that is not all of them."""


def check_location(location: str, what: str) -> None:
    """The error names only the scheme, as the rest of a URL may hold a password."""
    if ("://" in location or location.startswith("s3:/")) and not location.startswith("s3://"):
        scheme = re.match(r"[A-Za-z][\w+.-]*:/+", location)
        raise UsageError(
            f"{what}: {scheme[0] if scheme else 'this'} is not a kind of URL that importer knows."
            " Give a path or s3://bucket/key."
        )


def _check_filled(value: object, path: tuple[str, ...], origin: str) -> None:
    if path[0] == "columns" and (path[2:] == ("default",) or path[2:-1] == ("map",)):
        return  # A constant may be empty.
    if path in (("key",), ("update",), ("ignore",)) and isinstance(value, str) and not names(value):
        value = ""
    if isinstance(value, str):
        empty = not value and path[-1] not in MAY_BE_EMPTY
    else:
        # A column with no rules still says that the file must have it.
        bare_column = path[0] == "columns" and len(path) == 2
        empty = isinstance(value, dict | list | tuple) and not value and not bare_column
    if empty:
        raise UsageError(f"{origin}: {'.'.join(path)} is empty. Give it a value, or leave it out.")
    if isinstance(value, dict):
        for key, item in value.items():
            _check_filled(item, (*path, str(key)), origin)
    elif isinstance(value, list | tuple) and path[-1] != "command":  # An argument may be empty.
        for item in value:
            _check_filled(item, path, origin)


def check_values(values: Mapping[str, Any], origin: str) -> None:
    """Refuse empty values, unknown URLs and a column named twice, in settings as typed."""
    for key, value in values.items():
        _check_filled(value, (key,), origin)
        if key in ("source", "rejects", "spool", "archive", "to") and isinstance(value, str):
            check_location(value, f"{origin}: {key}")
        elif key in ("cleanup", "export") and isinstance(value, dict):
            check_values(value, f"{origin}: {key}")
        elif key in ("scope", "max_jump") and isinstance(value, dict):
            check_distinct((str(name).casefold() for name in value), f"{origin}: {key}")


def check_distinct(columns: Iterable[str], what: str) -> None:
    seen = set()
    for column in columns:
        if column in seen:
            raise UsageError(f"{what} names {column!r} twice.")
        seen.add(column)


def check_load(options: Options, given: Collection[str], origin: str) -> None:
    """Refuse the `given` options that have no effect beside the others."""
    for name, modes in MODES.items():
        if name in given and options.mode not in modes:
            value = getattr(options, name)
            if value is None or value is False or (name, value) == ("max_deleted", "100%"):
                continue  # It only lifts a limit, which is as true in this mode as in any.
            if name == "max_deleted" and options.delete_when:
                continue
            raise UsageError(
                f"{origin}: {name} has no effect in mode {options.mode}. Leave it out, or choose"
                f" mode {' or '.join(modes)}."
            )
    if "workers" in given and options.workers and (options.queued or options.detach):
        raise UsageError(
            f"{origin}: workers sets the threads of a local run, and this one is queued. Leave it"
            " out, or give --local."
        )


def check_export(given: Iterable[str], origin: str) -> None:
    for name in given:
        if name == "dry_run":
            raise UsageError("An export changes no table, so it has no dry run.")
        if name not in EXPORT_OPTIONS and name != "finally":  # As a field, it is finally_.
            raise UsageError(
                f"{origin}: {name} is a setting of a load, and has no effect on an export. Leave it"
                " out. An export's own keys go under `export`, where `query` selects rows and"
                " columns."
            )


def check_link(export: Mapping[str, Any], origin: str) -> None:
    if "link_expires" in export and not str(export.get("to")).startswith("s3://"):
        raise UsageError(f"{origin}: link_expires has no effect, as only a file on S3 gets a link.")
