"""Records of delimited text as a batch: regular ones through polars, the rest by the grammar."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from importer.formats.batch import SHAPE_ERRORS, Batch, arrange, no_errors
from importer.formats.csv.grammar import Grammar
from importer.formats.layout import Layout, Part, Span
from importer.formats.lines import bare_lines, misleading
from importer.formats.rejects import unguard

_UNCLOSED = "has a quote that never closes"
_MALFORMED = "has text after a closing quote; see --quote and --escape"
_SURPLUS = "has more cells than the header"
_SHORT = "has fewer cells than the other rows, so its values may have moved; see --pad-short-rows"
_COMMENT = "is a comment, not data"
_FOREIGN = "belongs to a second table; load that from a file of its own"
_EXTRA = "(extra)"  # An empty surplus cell in a rejects file, where it must stay visible.
_CUT_OFF = "is short and has no line end: the file may have been cut off"

_Table = tuple[pl.DataFrame, pl.DataFrame | None]  # Cells, and their shape errors.


class Text(NamedTuple):
    """A span's bytes. A plain span needs no more; any other, its records."""

    span: Span
    data: bytes
    records: pl.DataFrame | None = None

    def kind(self, layout: Layout) -> object:
        """Equal for texts that read as one, put end to end."""
        span, part = self.span, layout.parts[self.span.part]
        non_rows = span.footer_rows or span.comments or span.second_table_rows
        whole = self.records is None and not non_rows and self.data.endswith(b"\n")
        return (part.format, part.dialect, part.width, part.order) if whole else span


def _places(texts: Sequence[Text]) -> pl.DataFrame:
    """The `line` and `part` of each row of plain texts."""
    spans = [(text.span.first_line, text.span.rows, text.span.part) for text in texts]
    frame = pl.DataFrame(
        spans, {"line": pl.Int64, "rows": pl.Int64, "part": pl.Int32}, orient="row"
    )
    line = pl.col("line")
    return frame.select(pl.int_ranges(line, line + pl.col("rows")), "part").explode("line")


def to_batch(layout: Layout, texts: Sequence[Text], rows: pl.Series | None = None) -> Batch:
    """The rows of texts of one kind, or only these of them."""
    span, data, records = texts[0]
    part, data = layout.parts[span.part], b"".join(text.data for text in texts)
    lines, parts = _places(texts)
    if records is None:
        if b"\r" in data and data.count(b"\r") > data.count(b"\r\n"):
            # polars does not end a line at a bare CR.
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if rows is not None and 0 < 2 * len(rows) < len(lines) and texts[0].kind(layout) != span:
            data = bare_lines(data)[rows].str.join("\n").cast(pl.Binary).item() + b"\n"
            lines, parts, rows = lines[rows], parts[rows], None
        cells, shape_errors = _read_plain(data, part), None
    else:
        (cells, shape_errors), lines = _read_records(records, span, part), records["line"]
    if part.traits.copied:
        lines, error = cells.to_series(0).cast(pl.Int64).alias("line"), cells.to_series(1)
        if error.null_count() < len(error):
            known = no_errors(len(error)) if shape_errors is None else shape_errors
            shape_errors = known.with_columns(reason=pl.coalesce(error, "reason"), broken=True)
    batch = Batch(arrange(cells, part.order), lines, parts, shape_errors)
    if layout.is_rejects_file:
        reasons = cells.to_series(min(part.order) - 1)
        batch = _reject_uncorrected(unguard(batch), reasons, layout)
    batch = _reject_non_rows(batch, span)
    if len(layout.fields) > 1 and (batch.cells.to_series() == layout.fields[0].header).any():
        same = (pl.nth(n).fill_null("") == name for n, name in enumerate(layout.header))
        repeats = batch.cells.select(pl.all_horizontal(same)).to_series()
        batch = batch.reject(repeats, "repeats the header")
    return (batch.reject_nul() if b"\0" in data else batch).take(rows)


def _reject_non_rows(batch: Batch, span: Span) -> Batch:
    if not (span.footer_rows or span.comments or span.second_table_rows):
        return batch
    row, reason = pl.int_range(pl.len()), pl.col("reason")
    in_footer = (row >= span.rows - span.footer_rows) & (reason.is_null() | (reason == _SHORT))
    found = (
        pl.when(row.is_in(span.comments))
        .then(pl.lit(_COMMENT))
        .when(row >= span.rows - span.second_table_rows)
        .then(pl.lit(_FOREIGN))
        .when(in_footer)
        .then(pl.lit("is a closing total or note, not data"))
    )
    shape_errors = batch.all_shape_errors().with_columns(
        reason=pl.coalesce(found, reason), broken=pl.coalesce(found == _FOREIGN, "broken")
    )
    return Batch(batch.cells, batch.lines, batch.parts, shape_errors)


def _reject_uncorrected(batch: Batch, reasons: pl.Series, layout: Layout) -> Batch:
    """A rejects file gives each row a full set of cells, so only `_reason` shows the errors."""
    for reason in (_COMMENT, _FOREIGN):
        batch = batch.reject(reasons.eq_missing(reason), reason)
    short = batch.all_shape_errors()["missing"].is_not_null()
    for reason in (_UNCLOSED, _MALFORMED, _CUT_OFF, _SHORT):
        if not layout.pad_short_rows:
            batch = batch.reject(short & reasons.eq_missing(reason), reason)
    return batch


def _read_plain(data: bytes, part: Part) -> pl.DataFrame:
    lead = int(misleading(data))
    names = part.dialect.delimiter.join("a" if cell else "b" for cell in range(part.width))
    cells = pl.read_csv(
        f"{names}\n".encode() * lead + data,
        has_header=False,
        separator=part.dialect.delimiter,
        quote_char=part.dialect.quote or None,
        schema={str(cell): pl.String for cell in range(part.width)},
        truncate_ragged_lines=True,
        extra_columns="ignore",
    )
    return cells.slice(lead)


def _read_records(records: pl.DataFrame, span: Span, part: Part) -> _Table:
    plain = records["plain"]
    if not plain.any():
        return _read_irregular(records, span, part)
    text = records["text"].filter(plain).str.strip_chars_end("\r\n")
    cells = _read_plain(text.str.join("\n").cast(pl.Binary).item() + b"\n", part)
    if plain.all():
        return cells, None
    others, shape_errors = _read_irregular(records.filter(~plain), span, part)
    # The regular rows and the others go back into the file's order.
    odd = (~plain).arg_true()
    places = pl.int_range(len(odd), dtype=pl.Int64, eager=True)
    rows = (plain.cum_sum().cast(pl.Int64) - 1).scatter(odd, places + cells.height)
    cells = pl.concat([cells, others]).rechunk()[rows]
    if shape_errors is not None:
        shape_errors = shape_errors[places.clear(len(plain)).scatter(odd, places)]
    return cells, shape_errors


def _read_irregular(records: pl.DataFrame, span: Span, part: Part) -> _Table:
    grammar, text, cells = Grammar(part.dialect), pl.col("text"), pl.col("cells")
    records = records.with_columns(grammar.cells(records))
    table = records.select(
        cells.list.get(cell, null_on_oob=True).alias(str(cell)) for cell in range(part.width)
    )
    count, surplus = cells.list.len().cast(pl.Int32), cells.list.slice(part.width)
    unusual = ~count.is_in(span.counts) if span.counts else pl.lit(False)
    glued = grammar.lost_separator(text) if span.counts else pl.lit(False)
    if records.filter(pl.col("malformed") | unusual | glued | (count != part.width)).is_empty():
        return table, None
    overfull = surplus.list.join("") != ""
    short = (count < part.width) & (not part.traits.copied)
    reason = (
        pl.when("unclosed")
        .then(pl.lit(_UNCLOSED))
        .when("malformed")
        .then(pl.lit(_MALFORMED))
        .when(overfull & text.str.contains('\\"', literal=True) & (not part.dialect.escape))
        .then(pl.lit(f"{_SURPLUS}; if a backslash guards its quotes, see --escape"))
        .when(overfull)
        .then(pl.lit(_SURPLUS if part.width > 1 else f"{_SURPLUS}; see --delimiter"))
        .when(short & ~text.str.ends_with("\n") & ~text.str.ends_with("\r"))
        .then(pl.lit(_CUT_OFF))
        .when(glued)
        .then(pl.lit("lacks a separator before a quoted cell"))
        .when(unusual & (count > max(span.counts, default=0)))
        .then(pl.lit(_SURPLUS))
        .when(unusual)
        .then(pl.lit(_SHORT))
    )
    position = pl.element().replace_strict(part.order, range(len(part.order)), default=None)
    lacked = pl.int_ranges(pl.when(short).then(count), part.width)
    shape_errors = records.select(
        reason=reason,
        position=None,
        broken=reason.is_not_null(),
        missing=lacked.list.eval(position).list.drop_nulls(),
        surplus=pl.when(overfull)
        .then(surplus)
        .when((unusual | glued) & (count >= part.width))
        .then(pl.lit([_EXTRA])),
    ).cast(SHAPE_ERRORS)
    sound = shape_errors["reason"].count() == shape_errors["missing"].count() == 0
    return table, None if sound else shape_errors
