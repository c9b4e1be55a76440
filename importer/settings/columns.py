"""A pipeline's rules for single columns."""

from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any, Literal

from msgspec import field

from importer.settings.values import Section


class Lookup(Section, frozen=True, omit_defaults=True):
    """Stores the `take` of the one row of `table` whose `match` equals the file's cell."""

    table: str
    match: str | dict[str, str]
    """Its column, or each of its columns with the one of ours that it must equal."""
    take: str = "id"
    ignore_case: bool = False
    missing: Literal["reject", "empty", "create"] = "reject"
    values: dict[str, str | int | bool] = field(default_factory=dict)
    """An expression for each other column of a row that is created."""

    def __post_init__(self) -> None:
        if not self.match:
            raise ValueError("A lookup needs a column to match")
        if self.values and self.missing != "create":
            raise ValueError("A lookup's values have no effect without `missing: create`")


class Rule(Section, frozen=True, omit_defaults=True):
    from_: str | None = field(default=None, name="from")
    type: str | None = None
    extract: str | None = None
    """A regular expression, whose one group is the cell's value."""
    map: dict[str, str] | None = None
    """The value for each text that a cell may have."""
    expr: str | None = None
    check: str | None = None
    lookup: Lookup | None = None
    default: str | int | bool | None = None
    """For a new row, where the cell is empty or the file lacks the column."""
    empty: Literal["keep"] | None = None


def _as_text(constant: object) -> object:
    if isinstance(constant, bool):
        return str(constant).lower()
    return str(constant) if isinstance(constant, int | float | Decimal | date | time) else constant


def _rule_as_text(rule: object) -> object:
    if not isinstance(rule, dict):
        return rule
    found = {key: _as_text(value) if key == "default" else value for key, value in rule.items()}
    if isinstance(pairs := rule.get("map"), Mapping):
        found["map"] = {_as_text(k): "" if v is None else _as_text(v) for k, v in pairs.items()}
    return found


def constants_as_text(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with each `default` and `map` from Python as a pipeline's file would give it."""
    if not isinstance(rules := values.get("columns"), dict):
        return dict(values)
    return {**values, "columns": {name: _rule_as_text(rule) for name, rule in rules.items()}}
