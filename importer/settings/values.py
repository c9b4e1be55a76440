"""Values as people type them (`30s`, `20%`), and the check that turns a mapping into settings."""

import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from importer.errors import UsageError, nearest

T = TypeVar("T")
SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A group of settings."""


class Quantity:
    """A number with a unit. `amount` is in the base unit, and `str` gives it back as typed."""

    units: ClassVar[Mapping[str, float]]
    example: ClassVar[str]

    def __init__(self, text: object) -> None:
        self.text = str(text)
        found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(\D*?)\s*", self.text)
        if not found or found[2].lower() not in self.units:
            raise ValueError(f"Expected a value such as {self.example}, got {self.text!r}")
        self.unit = found[2].lower()
        self.amount = float(found[1]) * self.units[self.unit]

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantity) and (self.amount, self.unit) == (
            other.amount,
            other.unit,
        )

    def __hash__(self) -> int:
        return hash(self.amount)


class Duration(Quantity):
    units, example = SECONDS, "30s, 5m, 2h or 7d"


class Size(Quantity):
    units = MappingProxyType({"kb": 1 << 10, "mb": 1 << 20, "": 1 << 20, "gb": 1 << 30})
    example = "512MB"


class Rate(Quantity):
    """So many in a `period`. The `amount` is for one second."""

    units = MappingProxyType(
        {"": 1, "/s": 1, "/m": 1 / 60, "/min": 1 / 60, "/h": 1 / 3600, "/d": 1 / 86400}
    )
    example = "50000/s or 10/h"

    @property
    def period(self) -> float:
        return 1 / self.units[self.unit]


class Limit(Quantity):
    """A count of rows, or a percentage of some whole."""

    units, example = {"": 1, "%": 0.01}, "500 or 20%"

    def of(self, whole: int) -> float:
        return round(self.amount * whole, 6) if self.unit else self.amount


def _fields(spec: Any, path: str) -> list[str]:
    """The valid keys at a path such as `$.timeouts` or `$.then[0]`."""
    info: Any = msgspec.inspect.type_info(spec)
    for step in [*re.findall(r"\w+|\[[^]]*\]", path), None]:
        while not hasattr(info, "fields") and hasattr(info, "type") | hasattr(info, "types"):
            options = getattr(info, "types", None) or [info.type]
            info = next((one for one in options if hasattr(one, "fields")), options[0])
        if step is None:
            break
        if step.startswith("["):
            info = getattr(info, "item_type", None) or info.value_type
        else:
            info = next(field.type for field in info.fields if field.encode_name == step)
    return [field.encode_name for field in info.fields]


def _build(kind: Any, value: object) -> Any:
    return kind(value)


def _with_key(path: str, values: object, spec: Any, problem: str) -> str:
    """A path such as `$.columns[...]` with the key that is in error, which msgspec leaves out."""
    found = re.match(r"\$\.(\w+)\[\.\.\.]", path)
    if not (found and isinstance(values, Mapping)):
        return path
    for key, item in values[found[1]].items():
        try:
            msgspec.convert({**values, found[1]: {key: item}}, spec, strict=False, dec_hook=_build)
        except msgspec.ValidationError as error:
            if str(error) == problem:
                return path.replace("[...]", f".{key}", 1)
    return path


def checked(values: object, spec: type[T], origin: str) -> T:
    """Settings from a mapping. An error names the origin, the key and the nearest valid one."""
    try:
        return msgspec.convert(values, spec, strict=False, dec_hook=_build)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at ")
        path = path.strip("`")
        where = _with_key(path, values, spec, str(error)).lstrip("$.").replace("[...]", "")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
            hint = nearest(unknown[1], _fields(spec, path))
            key = f"{where}.{unknown[1]}".lstrip(".")
            raise UsageError(f"{origin}: unknown key {key!r}.{hint}") from None
        raise UsageError(": ".join(filter(None, [origin, where, problem])) + ".") from None


def dump(value: object, ascii: bool = False) -> str:
    text = msgspec.json.encode(value, enc_hook=str).decode()
    return json.dumps(json.loads(text)) if ascii else text


def load(text: str, spec: type[T]) -> T:
    return msgspec.json.decode(text, type=spec, dec_hook=_build)
