"""Records of delimited text as a batch: regular ones through polars, the rest by the grammar."""

import polars as pl

from importer.formats.batch import FLAWS, Batch, arrange, line_numbers, no_flaws, part_numbers
from importer.formats.grammar import Grammar, with_feeds
from importer.formats.layout import Layout, Part, Span
from importer.formats.rejects import unguard

_UNCLOSED = "has a quote that never closes"
_MALFORMED = "has text after a closing quote; see --quote and --escape"
_SURPLUS = "has more cells than the header"
_CUT_OFF = "is short and has no line end: the file may have been cut off"

_Table = tuple[pl.DataFrame, pl.DataFrame | None]  # Cells, and their flaws.


def to_batch(layout: Layout, span: Span, data: bytes, records: pl.DataFrame | None) -> Batch:
    """The rows of a span. A plain span needs only its bytes; any other, its records."""
    part = layout.parts[span.part]
    flaws = doubt = None
    if records is None:
        cells, flaws = _read_lines(data, span, part)
        lines = line_numbers(span.first_line, span.rows)
    else:
        (cells, flaws), lines = _read_records(records, part), records["line"]
        doubt = None if part.numbered else _first_doubt(records, part)
    if part.numbered:
        lines, fault = cells.to_series(0).cast(pl.Int64).alias("line"), cells.to_series(1)
        if fault.null_count() < len(fault):
            flaws = (no_flaws(len(fault)) if flaws is None else flaws).with_columns(
                reason=pl.coalesce(fault, "reason"), broken=True
            )
    parts = part_numbers(span.part, len(lines))
    batch = Batch(arrange(cells, part.order), lines, parts, flaws, doubt)
    if layout.mended:
        batch = unguard(batch)
    if span.closing:
        closing = line_numbers(0, span.rows) >= span.rows - span.closing
        batch = batch.reject(closing, "is a closing total or note, not data")
    if len(layout.fields) > 1 and (batch.cells.to_series() == layout.fields[0].header).any():
        same = (pl.nth(n).fill_null("") == name for n, name in enumerate(layout.header))
        repeats = batch.cells.select(pl.all_horizontal(same)).to_series()
        batch = batch.reject(repeats, "repeats the header")
    return batch.reject_nul() if b"\0" in data else batch


def _read_plain(data: bytes, part: Part) -> pl.DataFrame:
    # A header line of our own stops polars from taking the first bytes for a BOM or for zlib.
    names = part.dialect.delimiter.join("a" if cell else "b" for cell in range(part.width))
    cells = pl.read_csv(
        names.encode() + b"\n" + data,
        has_header=False,
        separator=part.dialect.delimiter,
        quote_char=part.dialect.quote or None,
        schema={str(cell): pl.String for cell in range(part.width)},
        truncate_ragged_lines=True,
    )
    return cells.slice(1)


def _read_lines(data: bytes, span: Span, part: Part) -> _Table:
    if not span.odd:
        return _read_plain(with_feeds(data), part), None
    rows, starts, stops = zip(*span.odd, strict=True)
    view = memoryview(data)
    regular = b"".join(view[a:b] for a, b in zip((0, *stops), (*starts, len(data)), strict=True))
    lines = pl.Series([data[start:stop].decode() for _, start, stop in span.odd])
    others = _read_irregular(Grammar(part.dialect).records(lines, 0, final=True), part)
    plain = pl.repeat(True, span.rows, eager=True).scatter(rows, False)
    return _merge(plain, _read_plain(with_feeds(regular), part), *others)


def _read_records(records: pl.DataFrame, part: Part) -> _Table:
    plain = records["plain"]
    if not plain.any():
        return _read_irregular(records, part)
    text = records["text"].filter(plain)
    if text.str.ends_with("\r").any():
        text = text.str.strip_chars_end("\r\n") + "\n"
    cells = _read_plain(text.str.join("").cast(pl.Binary).item(), part)
    if plain.all():
        return cells, None
    return _merge(plain, cells, *_read_irregular(records.filter(~plain), part))


def _merge(
    plain: pl.Series, cells: pl.DataFrame, others: pl.DataFrame, flaws: pl.DataFrame | None
) -> _Table:
    """The regular rows and the others, back in the file's order."""
    odd = (~plain).arg_true()
    places = pl.int_range(len(odd), dtype=pl.Int64, eager=True)
    rows = (plain.cum_sum().cast(pl.Int64) - 1).scatter(odd, places + cells.height)
    cells = pl.concat([cells, others]).rechunk()[rows]
    if flaws is not None:
        flaws = flaws[places.clear(len(plain)).scatter(odd, places)]
    return cells, flaws


def _read_irregular(records: pl.DataFrame, part: Part) -> _Table:
    grammar, text, cells = Grammar(part.dialect), pl.col("text"), pl.col("cells")
    records = records.with_columns(grammar.cells(records))
    table = records.select(
        cells.list.get(cell, null_on_oob=True).alias(str(cell)) for cell in range(part.width)
    )
    if not records["malformed"].any() and (records["cells"].list.len() == part.width).all():
        return table, None
    count, surplus = cells.list.len().cast(pl.Int32), cells.list.slice(part.width)
    overfull = surplus.list.join("") != ""
    short = (count < part.width) & (not part.numbered)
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
    )
    position = pl.element().replace_strict(part.order, range(len(part.order)), default=None)
    lacked = pl.int_ranges(pl.when(short).then(count), part.width)
    flaws = records.select(
        reason=reason,
        position=None,
        broken=reason.is_not_null(),
        missing=lacked.list.eval(position).list.drop_nulls(),
        surplus=pl.when(overfull).then(surplus),
    ).cast(FLAWS)
    sound = flaws["reason"].null_count() == flaws["missing"].null_count() == flaws.height
    return table, None if sound else flaws


def _first_doubt(records: pl.DataFrame, part: Part) -> int | None:
    """The first record of several lines in which each line would be a whole row by itself."""
    if part.width < 2 or not records["tall"].any():
        return None
    text, delimiter = pl.col("text"), part.dialect.delimiter
    cells = pl.element().str.count_matches(delimiter, literal=True) + 1
    tall = records.filter(
        "tall", text.str.count_matches(delimiter, literal=True) >= 2 * part.width - 2
    )
    found = tall.filter(text.str.extract_all(r"[^\r\n]+").list.eval(cells == part.width).list.all())
    return int(found["line"][0]) if found.height else None
