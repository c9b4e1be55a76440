"""Refusing, before any write, the look-ups that could not work."""

from msgspec.structs import replace

from importer.errors import UsageError
from importer.load.plan.mapping import required_timestamps
from importer.load.spec import Derived, Plan
from importer.load.transform.conditions import reads


def with_lookups(plan: Plan) -> Plan:
    """The plan, with the timestamps that created rows need."""
    for one in plan.derived:
        if one.lookup and one.lookup.ignore_case:
            columns = map((one.other or plan.table).column, one.pairs)
            if all(column.type.kind != "text" for column in columns):
                raise _refusal(one, "ignore_case has no effect, as it matches no text")
    for one in plan.deferred:
        _check_unread(plan, one)
    derived = tuple(_creating(plan, one) if one.creates else one for one in plan.derived)
    return replace(plan, derived=derived)


def _refusal(one: Derived, why: str) -> UsageError:
    return UsageError(f"columns.{one.name}.lookup: {why}.")


def _check_unread(plan: Plan, one: Derived) -> None:
    """The value is known only when its row is written, which is too late for the other rules."""
    later = plan.derived[plan.derived.index(one) + 1 :]
    texts = [*plan.checks.values(), plan.delete_when, *(other.expr for other in later)]
    texts += [str(sql) for other in later if other.lookup for sql in other.lookup.values.values()]
    read = [name for sql in texts if sql for name in reads(sql, [one.name])]
    read += [ours for other in later for ours in other.pairs.values()]
    if one.name in (*read, *plan.unloaded, *plan.scope, plan.newer):
        raise _refusal(
            one, f"{one.name} is known only when its row is written, so no other rule can read it"
        )
    if one.in_own_table and one.name in plan.key:
        raise _refusal(one, "a look-up into the table being loaded cannot be part of its key")


def _creating(plan: Plan, one: Derived) -> Derived:
    assert one.lookup
    if not (table := one.other):
        raise _refusal(one, "it cannot create rows in the table being loaded")
    if table.unsupported_reason:
        raise _refusal(
            one, f"it cannot create rows in {table.name}: {table.unsupported_reason.rstrip('.')}"
        )
    for other in plan.derived:
        if other.other and other.other.sql == table.sql and not other.creates:
            raise _refusal(other, f"{one.name} creates rows in {table.name}, so it must do so too")
    if twice := set(one.pairs) & set(one.lookup.values):
        raise _refusal(one, f"both match and values fill {min(twice)}")
    given = [*one.pairs, *one.lookup.values]
    timestamps = required_timestamps(table, given)
    for column in table.columns:
        automatic = column.generated or column.computed
        if automatic and column.name in given:
            raise _refusal(one, f"it cannot write {table.name}.{column.name}, which is generated")
        filled = column.name in (*given, *timestamps, *table.set_by_insert_trigger)
        needed = not column.nullable or column.name == one.lookup.take
        if needed and not (filled or automatic or column.has_default):
            raise _refusal(
                one, f"a new row of {table.name} needs {column.name}. Give it under values"
            )
    return replace(one, timestamps=tuple(timestamps))
