"""Flags made from a settings class, so that each option is declared once."""

from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import click
from msgspec import Struct
from msgspec.structs import fields

from importer.errors import UsageError
from importer.settings.options import Names, names
from importer.settings.reading import ReadOptions
from importer.settings.validation import check_distinct


def _flag(name: str, kind: Any, meta: Any) -> click.Option:
    flag = "--" + name.replace("_", "-")
    if kind in (bool, bool | None):
        off = (meta.extra or {}).get("off")
        spellings = [f"{flag}/{off}" if off else flag, name]
        return click.Option(spellings, is_flag=True, default=None, help=meta.description)
    literals = [get_args(one) for one in (kind, *get_args(kind)) if get_origin(one) is Literal]
    return click.Option(
        [flag, name],
        type=click.Choice(literals[0]) if literals else str,
        multiple=get_origin(kind) in (dict, tuple) or kind == Names,
        metavar=meta.title,
        help=meta.description,
    )


def _described(spec: type[Struct]) -> dict[str, tuple[Any, Any]]:
    """Each field that has a description, with its type. Those on reading a file come last."""
    reading = ReadOptions.__struct_fields__ if issubclass(spec, ReadOptions) else ()
    ordered = sorted(fields(spec), key=lambda f: f.name in reading)
    found = {f.name: get_args(f.type) for f in ordered if hasattr(f.type, "__metadata__")}
    return {name: (kind, meta) for name, (kind, meta) in found.items() if meta.description}


def flags(spec: type[Struct]) -> Callable[[click.Command], click.Command]:
    def decorate(command: click.Command) -> click.Command:
        command.params[:0] = [_flag(name, *rest) for name, rest in _described(spec).items()]
        return command

    return decorate


def given(spec: type[Struct], values: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed, as a pipeline would hold them."""
    found = {name: value for name, value in values.items() if value not in (None, ())}
    for name, (kind, meta) in _described(spec).items():
        flag = "--" + name.replace("_", "-")
        if name in found and kind == Names:
            found[name] = ",".join(found[name])
        elif name in found and (keys := (meta.extra or {}).get("keys")):
            parts = names(",".join(found[name]))
            if len(parts) != len(keys):
                raise UsageError(f"{flag} takes {meta.title}, not {','.join(parts)!r}.")
            found[name] = dict(zip(keys, parts, strict=True))
        elif name in found and get_origin(kind) is dict:
            if bad := [pair for pair in found[name] if "=" not in pair]:
                raise UsageError(f"{flag} takes {meta.title}, not {bad[0]!r}.")
            check_distinct((pair.partition("=")[0] for pair in found[name]), flag)
            found[name] = dict(pair.split("=", 1) for pair in found[name])
    return found
