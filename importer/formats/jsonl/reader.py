"""JSON Lines, copied to CSV so that no number passes through a float."""

import codecs
import re
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain
from typing import BinaryIO

import msgspec
import polars as pl

from importer.errors import InputError
from importer.formats import limits
from importer.formats.exponents import expand
from importer.formats.layout import Field, Layout, Part
from importer.formats.lines import count_lines, read_block, split_lines, whole_lines
from importer.formats.protocol import InputFile
from importer.prefetch import mapped
from importer.schema import ColumnType
from importer.settings.reading import ReadOptions
from importer.storage import open_pinned

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN')
_NUMBER = "-0123456789"
_RESPELT = ","  # Among a key's first characters, says that a number was given a decimal comma.
_Block = tuple[bytes, int, dict[str, set[str]]]
_SAMPLE = 200
_SIMPLE_KEYS = 200  # More would make too large a pattern.
_SIMPLE_KEY = re.compile(r'[^\s,:}"\\\x00-\x1f][^"\\\x00-\x1f]*')  # Never what follows a value.


def describe(source: InputFile, reading: ReadOptions) -> Layout:
    file, name, spool, copy = source.file, source.original.name, source.spool, f"{source.copy}.csv"
    starts: dict[str, set[str]] = {}  # The first characters of each key's values tell their types.
    with open_pinned(file) as stream, spool.create(copy) as target:

        def finish(done: list[pl.DataFrame], others: pl.DataFrame) -> None:
            done += _parsed(others, starts, name, reading)
            records = pl.concat(done).sort("line") if done else others
            records.write_csv(target, include_header=False, quote_style="never")

        def read(block: _Block) -> tuple[list[pl.DataFrame], pl.DataFrame]:
            data, line, known = block
            return _simple(_lines(data, line, name, reading.skip_rows or 0), known, reading)

        # A resumed run needs the same copy, so what a thread knows must not depend on timing.
        blocks = ((*block, deepcopy(starts)) for block in _blocks(stream, name))
        first = next((lines for _, lines in map(read, blocks) if lines.height), None)
        if first is not None and first["text"][0].strip() not in ("{", "["):
            # A few lines show the usual keys and types, so that the others need no parsing.
            finish([], first.head(_SAMPLE))
            finish(*_simple(first.slice(_SAMPLE), starts, reading))
            for halves in mapped(read, blocks, large=lambda one: len(one[0]) > limits.CHUNK_BYTES):
                finish(*halves)
    if not starts:
        raise InputError(
            f"{name} is not JSON Lines, which has one whole object on each line. "
            "For a JSON array, `jq -c '.[]'` writes that."
        )
    fields = tuple(
        Field(key, _type(seen), not seen.isdisjoint(_NUMBER), "comma" if _RESPELT in seen else "")
        for key, seen in starts.items()
    )
    width = len(fields) + 2
    return Layout(fields, (Part(name, spool.pin(copy), "jsonl", width, tuple(range(2, width))),))


def _type(starts: set[str]) -> ColumnType | None:
    """What the first characters of a key's values declare."""
    if '"' in starts:
        return ColumnType("text")
    return ColumnType("json") if starts and starts <= set("[{") else None


def _blocks(stream: BinaryIO, name: str) -> Iterator[tuple[bytes, int]]:
    """Runs of whole lines, each with the number of its first."""
    line, rest = 1, stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    while block := read_block(stream, rest):
        data = whole_lines(block) if len(block) > len(rest) else block
        yield data, line
        line, rest = line + count_lines(data), block[len(data) :]
        if len(rest) > limits.RECORD_BYTES:
            raise limits.record_too_large(name, line)


def _lines(data: bytes, line: int, name: str, skip: int) -> pl.DataFrame:
    """The lines that are not blank, with their numbers."""
    text = split_lines(data, name, line)
    lines = text.to_frame("text").with_columns(line=pl.int_range(pl.len()) + line)
    size, keys = pl.col("text").str.len_bytes(), pl.col("text").str.count_matches('":')
    large = lines.filter(size > limits.MB)
    large = large.filter((size > limits.RECORD_BYTES) | (keys > limits.RECORD_LINES))
    if large.height:
        raise limits.record_too_large(name, large["line"][0])
    return lines.filter(pl.col("text").str.contains(r"^\s*\S"), pl.col("line") > skip)


def _simple(
    lines: pl.DataFrame, starts: dict[str, set[str]], reading: ReadOptions
) -> tuple[list[pl.DataFrame], pl.DataFrame]:
    """The lines that need no parsing, as CSV records, and the others."""
    if not (0 < len(starts) <= _SIMPLE_KEYS and all(map(_SIMPLE_KEY.fullmatch, starts))):
        return [], lines
    simple = lines["text"].str.contains(_simple_line(starts, reading))
    records = lines.filter(simple).select("line", record=_without_keys(list(starts)))
    return [records], lines.filter(~simple)


def _parsed(
    lines: pl.DataFrame, starts: dict[str, set[str]], name: str, reading: ReadOptions
) -> Iterator[pl.DataFrame]:
    """Each line as a CSV record. Adds to `starts`."""
    objects = list(map(_parse, lines["text"].cast(pl.Binary).to_list()))
    for key in dict.fromkeys(chain.from_iterable(filter(None, objects))):
        starts.setdefault(key, set())
    limits.check_columns(len(starts), name)
    step = limits.CHUNK_CELLS // (len(starts) + 1)
    cell = pl.exclude("line").str.replace_all('"', '""', literal=True)
    record = pl.concat_str(('"' + cell + '"').fill_null(""), separator=",")
    for at in range(0, len(objects), step):
        table = _table(lines.slice(at, step), objects[at : at + step], starts, reading)
        yield table.select("line", record=record)


def _simple_line(starts: dict[str, set[str]], reading: ReadOptions) -> str:
    """A pattern for flat objects that have every key in order, no escapes, and no new types."""
    fraction = "" if reading.decimal == "," else r"(?:\.[0-9]+)?"
    values = {
        '"': r'"[^"\\\x00-\x1f]*"',
        _NUMBER: f"-?(?:0|[1-9][0-9]*){fraction}",
        "tf": "true|false",
    }
    members = [
        f'"{pl.escape_regex(key)}": ?(?:null'
        + "".join(f"|{value}" for first, value in values.items() if not seen.isdisjoint(first))
        + ")"
        for key, seen in starts.items()
    ]
    return rf"\A\{{{', ?'.join(members)}\}}[ \r\n]*\z"


def _without_keys(keys: list[str]) -> pl.Expr:
    """What is left of a simple line is CSV: an empty error, and its cells."""
    marks = [f'{{"{keys[0]}":', *(f'{comma}"{key}":' for key in keys[1:] for comma in (",", ", "))]
    spellings = [mark + rest for mark in marks for rest in (" null", "null", " ", "")]
    text = pl.col("text").str.strip_chars_end("} \r\n")
    return text.str.replace_many(spellings, [","], leftmost=True)


def _parse(line: bytes) -> dict[str, msgspec.Raw] | None:
    try:
        return _OBJECT.decode(line)
    except (msgspec.DecodeError, RecursionError):
        # Python writes NaN for a missing number, though JSON has no such word.
        corrected = _NAN.sub(lambda found: found[1] or b"null", line)
        return None if corrected == line else _parse(corrected)


def _table(
    lines: pl.DataFrame,
    objects: list[dict[str, msgspec.Raw] | None],
    starts: dict[str, set[str]],
    reading: ReadOptions,
) -> pl.DataFrame:
    """Each line's number, error and cells. A line that is no object is kept in the first cell."""
    bad = pl.Series([found is None for found in objects])
    rows = [found or {} for found in objects]
    cells: list[pl.Series] = []
    for key, seen in starts.items():
        raw = pl.read_lines(b"\n".join([b"0", *[row.get(key, b"null") for row in rows]]))
        values = raw.to_series().slice(1)
        seen.update(set(values.str.head(1).unique()) - {"n"})
        if reading.decimal == "," and values.str.contains(r"^-?[0-9]+(?:\.|[eE]-)").any():
            seen.add(_RESPELT)
        cells.append(_text(values, reading).alias(str(len(cells))))
    first = pl.lit(cells[0] if cells else None, pl.String)
    return lines.select(
        "line",
        pl.when(bad).then(pl.lit("is not a JSON object")).alias("error"),
        pl.when(bad).then(pl.col("text").str.strip_chars()).otherwise(first).alias("0"),
        *cells[1:],
    )


def _text(raw: pl.Series, reading: ReadOptions) -> pl.Series:
    value = pl.first()
    string = value.str.starts_with('"')
    escaped = string & value.str.contains("\\", literal=True)
    figure = pl.lit(expand(raw))
    if reading.decimal == ",":
        number = value.str.contains(r"^-?[0-9]")
        figure = pl.when(number).then(figure.str.replace(".", ",", literal=True)).otherwise(value)
    text = (
        pl.when(escaped)
        .then(pl.when(escaped).then(value).str.json_decode(pl.String))
        .when(string)
        .then(value.str.strip_prefix('"').str.strip_suffix('"'))
        .when(value != "null")
        .then(figure)
    )
    return raw.to_frame().select(text).to_series()
