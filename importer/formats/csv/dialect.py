"""Find a text file's delimiter, quoting and header from its first rows."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from importer.errors import UsageError
from importer.formats import header, limits
from importer.formats.csv.grammar import Grammar, stray_quote
from importer.formats.header import Row
from importer.formats.layout import Dialect, Layout, Part
from importer.formats.lines import count_lines, not_encoded, split_lines, whole_lines
from importer.formats.protocol import InputFile
from importer.settings.reading import ReadOptions
from importer.storage import open_pinned

_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas"}  # Rarest first.
_SEP_LINE = re.compile(rb'"?sep=([^\r\n"])"?[,;\t]*(?:\r\n|\n|\r|\Z)', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r|\Z)")
SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class _Trial:
    """The first rows, as one dialect reads them."""

    dialect: Dialect
    rows: list[Row]
    ends: list[int]
    malformed: set[int]
    records: pl.DataFrame

    def score(self, reading: ReadOptions) -> tuple[float, int]:
        """How many rows agree with the header, and how wide that is."""
        if not self.rows:
            return 0, 0
        top, *below = self.rows[header.locate(self.rows, reading) :]
        width = len(top.cells)
        if width < 2:
            return 0, 0
        fitting = [
            row
            for row in below
            if row.extent <= width and len(row.cells) > 1 and row.line not in self.malformed
        ]
        if top.line in self.malformed:  # A stray quote in the header, or the wrong dialect.
            return (0.5, width) if 2 * len(fitting) > len(below) else (0, 0)
        return 1 + sum(1 if len(row.cells) >= width else 0.9 for row in fitting), width


def describe(source: InputFile, reading: ReadOptions) -> Layout:
    file, name, size = source.file, source.original.name, SAMPLE_BYTES
    with open_pinned(file) as stream:
        data = b""
        while True:
            data += stream.read(size - len(data))
            final = len(data) < size
            start, stated = _skip(data if final else whole_lines(data), reading)
            line = 1 + count_lines(data[:start])
            sample = (data if final else whole_lines(data))[start:]
            lines = split_lines(sample, name, line)
            trials = [
                _try(dialect, lines, name, line, final)
                for dialect in _candidates(sample, name, reading, stated)
            ]
            best = max(trials, key=lambda trial: trial.score(reading))
            best = best if best.score(reading)[0] else trials[-1]
            if final or len(best.rows) > (10 if size < limits.BLOCK_BYTES else 0):
                break
            if size > limits.RECORD_BYTES or count_lines(sample) > limits.RECORD_LINES:
                raise limits.record_too_large(name, line)
            size = min(size * 8, limits.RECORD_BYTES + 1)
    if best.rows and "\0" in "".join(best.rows[0].filled):
        raise not_encoded(name, best.rows[0].line, reading.encoding.upper())
    found = header.interpret(best.rows, reading, name)
    if found.rows:
        start += best.ends[found.rows - 1]
    cells, line = found.cells, 1 + count_lines(data[:start])
    lengths = Counter(len(row.cells) for row in best.rows[found.rows :])
    usual = lengths.most_common(1)[0][0] if lengths else 0
    if found.is_rejects_file:
        usual = len(best.rows[found.rows - 1].cells)
    trusted = found.is_rejects_file or reading.quote is not None
    top, counts = best.records.head(found.rows), {cells.stop, max(usual, cells.stop)}
    if not trusted and (stray := Grammar(best.dialect).first_swallowing(top, counts)):
        raise stray_quote(name, stray)
    part = Part(
        *(name, file, "csv", cells.stop, tuple(cells), best.dialect, start, line),
        trailing=max(0, usual - cells.stop),
        quotes_trusted=trusted,
    )
    notes = (*_guesses(best.dialect, reading), *found.notes)
    if best.rows[found.rows :] and usual > len(best.rows[max(found.rows - 1, 0)].cells):
        notes += ("Most rows have more separators than the header. Check that it lacks none.",)
    return Layout(found.fields, (part,), notes=notes, is_rejects_file=found.is_rejects_file)


def _skip(data: bytes, reading: ReadOptions) -> tuple[int, str | None]:
    """Where the table may start, and the delimiter that a `sep=` line names."""
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    stated = _SEP_LINE.match(data, start)
    for _, line in zip(range(reading.skip_rows or 0), _LINE.finditer(data, start), strict=False):
        start = line.end()
    return (max(start, stated.end()), stated[1].decode("latin-1")) if stated else (start, None)


def _candidates(
    sample: bytes, name: str, reading: ReadOptions, stated: str | None
) -> list[Dialect]:
    """The dialects worth trying, best first on a tie. The last serves a file of one column."""
    given = reading.delimiter or ("\t" if reading.format == "tsv" else stated)
    given = "\t" if given in ("tab", "\\t") else given
    quote = '"' if reading.quote is None else reading.quote
    escape = "" if reading.escape in (None, quote) else reading.escape or ""
    for flag, value in (("delimiter", given), ("quote", quote), ("escape", escape)):
        if value and (len(value) > 1 or value in "\r\n" or value.isalnum()):
            raise UsageError(f"--{flag} takes one punctuation character, not {value!r}.")
    usual = given or ("\t" if name.lower().endswith((".tsv", ".tab")) else ",")
    if usual in (quote, escape):
        raise UsageError("--delimiter must differ from --quote and --escape.")
    present = [d for d in _DELIMITERS if d.encode() in sample and d not in (quote, escape)]
    if reading.quote is None and re.match(rb"'[^'\r\n]+'([,;\t|] ?'[^'\r\n]*')+[\r\n]", sample):
        quote = "'"
    guarded = quote and reading.escape is None and f"\\{quote}".encode() in sample
    dialects = [
        Dialect(delimiter, quote, guard)
        for delimiter in ([given] if given else present)
        for guard in ([escape, "\\"] if guarded else [escape])
    ]
    fallback = Dialect(usual, quote, escape)
    return dialects if dialects[-1:] == [fallback] else [*dialects, fallback]


def _try(dialect: Dialect, lines: pl.Series, name: str, line: int, final: bool) -> _Trial:
    grammar = Grammar(dialect)
    records = grammar.records(lines, 0, final=final).filter(~pl.col("blank"))
    records = records.head(header.SAMPLE_ROWS).with_columns(pl.col("line") + line)
    if crowded := grammar.first_crowded(records):
        if crowded == records["line"][0]:
            limits.check_columns(limits.RECORD_CELLS, name)
        records = records.filter(pl.col("line") < crowded)
    rows = list(map(Row, records["line"], grammar.cells(records).to_list()))
    malformed = set(records.filter("malformed")["line"])
    return _Trial(dialect, rows, records["end"].to_list(), malformed, records)


def _guesses(dialect: Dialect, reading: ReadOptions) -> list[str]:
    notes = []
    if dialect.delimiter != "," and not reading.delimiter:
        separators = _DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))
        notes.append(f"Cells are separated by {separators}; --delimiter says otherwise.")
    if reading.quote is None and dialect.quote != '"':
        notes.append("Cells stand between single quotes; --quote says otherwise.")
    if dialect.escape and not reading.escape:
        notes.append("A backslash guards quotes inside quotes; --escape says otherwise.")
    return notes
