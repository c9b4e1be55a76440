"""What `newer`, `delete_when`, `empty` and `default` make of rows, given the stored ones."""

import polars as pl

from importer.columns import canonical, comparable
from importer.destinations.rows import INSIDE
from importer.load.diff.hashing import row_hash
from importer.load.frames import ACTION, AT, DELETING, GROUP, action, old
from importer.load.spec import Plan
from importer.schema import ColumnType

LIFE = "\0life"
"""How many times the rows above this one, in its frame, have deleted its key."""
BEFORE = "\0before"
"""The row hash of what the rows above have left of the key. Null if they have left no live row."""
_KEY, _STALE, _LIVE, _NEW, _LAST = "\0fold key", "\0stale", "\0was live", "\0new", "\0last"
_OLDEST = -(1 << 62)


def inserted_columns(plan: Plan) -> list[str]:
    """The columns that a new row gets a value in, from the file or from a default."""
    return list(dict.fromkeys([*plan.loaded, *plan.defaults]))


def filled_columns(plan: Plan) -> list[str]:
    """The columns in which the meaning of an empty cell depends on the stored row."""
    return [name for name in plan.compared if name in plan.keep or name in plan.defaults]


def is_needed(plan: Plan) -> bool:
    return bool(plan.delete_when or plan.newer or filled_columns(plan))


def with_fixed_defaults(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    """Fill in the defaults of the columns that no update writes."""
    return frame.with_columns(
        (pl.col(name).fill_null(value) if name in frame else pl.lit(value)).alias(name)
        for name, value in plan.defaults.items()
        if name not in plan.compared
    )


def _ranks(values: pl.Series, type: ColumnType) -> pl.Series:
    """Whole numbers that are in the order of the values."""
    if type.kind == "float":
        values = values.cast(pl.Float64, strict=False)
    elif type.kind in ("integer", "decimal"):  # As digits, since no number type holds them all.
        whole, places = values.str.strip_prefix("-").str.split_exact(".", 1).struct.unnest()
        places = places.fill_null("").str.strip_chars_end("0")
        digits = whole.str.len_bytes().cast(pl.String).str.zfill(6) + whole + places
        sizes = digits.rank("dense").cast(pl.Int64)
        return (-sizes).zip_with(values.str.starts_with("-"), sizes)
    elif type.kind == "text":
        values = values.to_frame("text").select(comparable("text", type)).to_series()
    elif type.keeps_spelling:
        values = canonical(values, ColumnType(type.kind)).fill_null(values)
    return values.rank("dense").cast(pl.Int64)


def _versions(plan: Plan, frame: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Each row's `newer` value, and the stored one, as numbers."""
    assert plan.newer
    both = pl.concat([frame[plan.newer], frame[old(plan.newer)]])
    ranks = _ranks(both, plan.table.column(plan.newer).type).fill_null(_OLDEST)
    return ranks[: frame.height], ranks[frame.height :]


def is_older(plan: Plan, frame: pl.DataFrame) -> pl.Series:
    """Whether each row is older than the stored one."""
    if not (plan.newer and frame[old(plan.newer)].count()):
        return pl.repeat(False, frame.height, eager=True)
    given, stored = _versions(plan, frame)
    return given < stored


def _is_stale(plan: Plan, frame: pl.DataFrame) -> pl.Series:
    """Whether each row is older than what the rows above it have left."""
    if not plan.newer:
        return is_older(plan, frame)
    given, stored = _versions(plan, frame)
    rows = frame.select(_KEY, DELETING, given=given, stored=stored).with_row_index()
    written = pl.when(DELETING).then("stored").otherwise(pl.max_horizontal("given", "stored"))
    stale = rows.select(pl.col("given") < written.cum_max().over(_KEY)).to_series()
    if plan.soft_delete:
        return stale
    # A delete takes the stored value away, but only if it applies: no window can say that.
    deleted = rows.filter((pl.col(DELETING).any() & (pl.len() > 1)).over(_KEY))
    newest: dict[int, int] = {}
    verdicts = []
    for _, key, deleting, version, first in deleted.iter_rows():
        verdicts.append(version < newest.setdefault(key, first))
        if not verdicts[-1]:
            newest[key] = _OLDEST if deleting else version
    return stale.scatter(deleted["index"], verdicts) if verdicts else stale


def _filled(plan: Plan, name: str, new: pl.Expr, before: str) -> pl.Expr:
    """A column with its empty cells filled. `before` names what the key had in it."""
    column, default, left = plan.table.column(name), plan.defaults.get(name), pl.col(before)
    if name not in plan.keep and column.nullable:
        usual = pl.DataFrame({name: [default]}).select(comparable(name, column.type)).item()
        left = pl.when(comparable(before, column.type) == usual).then(left)
    return pl.coalesce(name, pl.when(new).then(pl.lit(default, pl.String)).otherwise(left))


def with_cells_filled(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    """For rows whose keys all differ, with INSIDE and their `old` values."""
    new = pl.col(INSIDE).is_null()
    return frame.with_columns(_filled(plan, n, new, old(n)) for n in filled_columns(plan))


def _is_live(plan: Plan, frame: pl.DataFrame) -> pl.Series:
    """Whether the table has each row's key within the scope, and not marked as deleted."""
    marks = [pl.col(old(name)).alias(name) for name in filter(None, [plan.soft_delete])]
    stored = frame.select(INSIDE, *marks)
    return stored.select(pl.col(INSIDE).fill_null(False) & plan.is_live).to_series()


def deletes(plan: Plan, frame: pl.DataFrame) -> pl.Series:
    """For delete rows whose keys all differ: whether each has a row to remove."""
    return _is_live(plan, frame) & ~is_older(plan, frame)


def fold(plan: Plan, frame: pl.DataFrame) -> pl.DataFrame:
    """Rows with INSIDE and their `old` values, as each would be applied if none were refused.

    The ACTION is insert, update, delete or skipped. An update may turn out to change nothing.
    """
    frame = frame.with_columns(pl.coalesce(GROUP, AT).alias(_KEY))
    stale = _is_stale(plan, frame) & frame[INSIDE].fill_null(True)
    frame = frame.with_columns(stale.alias(_STALE), _is_live(plan, frame).alias(_LIVE))

    def above(value: pl.Expr) -> pl.Expr:
        return value.shift(1).forward_fill().over(_KEY)

    fresh, deleting, live = ~pl.col(_STALE), pl.col(DELETING), pl.col(_LIVE)
    frame = frame.with_columns(above(pl.when(fresh).then(~deleting)).fill_null(live).alias(_LIVE))
    applies, new = fresh & ~deleting, ~live
    removes = fresh & deleting & live & pl.col(INSIDE).fill_null(True)
    if plan.soft_delete:
        new = pl.col(INSIDE).is_null() & (applies.cum_sum().over(_KEY) == 1)
    frame = frame.with_columns(
        (applies & new).alias(_NEW), (removes.cum_sum().over(_KEY) - removes).alias(LIFE)
    )
    same_row = [_KEY] if plan.soft_delete else [_KEY, LIFE]
    stored_row = pl.lit(True) if plan.soft_delete else pl.col(LIFE) == 0
    for name in filled_columns(plan):
        default = pl.when(_NEW).then(pl.lit(plan.defaults.get(name), pl.String))
        given = pl.when(applies).then(pl.coalesce(name, default)).forward_fill().over(same_row)
        last = given.fill_null(pl.when(stored_row).then(old(name))).alias(_LAST)
        frame = frame.with_columns(last).with_columns(_filled(plan, name, pl.col(_NEW), _LAST))
    before = above(pl.when(applies).then(row_hash(plan))).fill_null(row_hash(plan, old))
    verdict = (
        pl.when(_NEW)
        .then(action("insert"))
        .when(applies)
        .then(action("update"))
        .when(removes)
        .then(action("delete"))
        .otherwise(action("skipped"))
    )
    frame = frame.with_columns(verdict.alias(ACTION), pl.when(live).then(before).alias(BEFORE))
    return frame.drop(_KEY, _STALE, _LIVE, _NEW, _LAST, strict=False)
