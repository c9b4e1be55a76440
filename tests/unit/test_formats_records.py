"""The record splitter against a parser that reads one character at a time."""

import random
import re

import pytest

from importer import formats, storage
from importer.errors import InputError
from importer.formats import limits
from importer.formats.csv import prescan
from importer.formats.layout import Dialect, Field, Layout, Part
from tests.unit.reading import load, table

LINE_END = re.compile(r"\r\n|\n|\r|\Z")


def quoted_cell(text, at, dialect):
    """The value and the end of the cell that opens at `at`; None if it never closes."""
    value, at, quote = "", at + 1, dialect.quote
    while at < len(text):
        pair = text[at : at + 2]
        if text[at] == dialect.escape:
            value += pair[1:] if pair[1:] in (quote, dialect.escape) else pair
            at += 2
        elif pair == quote * 2:
            value, at = value + quote, at + 2
        elif text[at] == quote:
            return value, at + 1
        else:
            value, at = value + text[at], at + 1
    return None


def record(text, at, dialect):
    """The cells and the end of the record at `at`; no cells for a malformed one."""
    start, cells, spaces = at, [], " \t".replace(dialect.delimiter, "")
    while True:
        while at < len(text) and text[at] in spaces:
            at += 1
        if dialect.quote and text.startswith(dialect.quote, at):
            if not (found := quoted_cell(text, at, dialect)):
                break
            value, at = found
            while at < len(text) and text[at] in spaces:
                at += 1
        else:
            begin = at
            while at < len(text) and text[at] not in dialect.delimiter + "\r\n":
                at += 1
            value = text[begin:at].strip(spaces) or None
        cells.append(value)
        if end := LINE_END.match(text, at):
            return cells, end.end()
        if text[at] != dialect.delimiter:
            break
        at += 1
    return None, LINE_END.search(text, start).end()


def reference(text, dialect, width):
    """Each row's line and padded cells, with None for the cells of a broken one."""
    rows, at, line = [], 0, 1
    while at < len(text):
        cells, end = record(text, at, dialect)
        if cells is None or any(cell is not None for cell in cells):
            cut_off = cells and len(cells) < width and text[end - 1] not in "\r\n"
            broken = cells is None or cut_off or any(cells[width:])
            rows.append((line, None if broken else tuple((cells + [None] * width)[:width])))
        line += len(re.findall(r"\r\n|\n|\r", text[at:end]))
        at = end
    return rows


def split(folder, text, dialect, width, chunk_rows):
    path = folder / "data.csv"
    path.write_bytes(text.encode())
    (file,) = storage.find(str(path), 30)
    part = Part(path.name, file, "csv", width, tuple(range(width)), dialect, quotes_trusted=True)
    layout, rows = Layout((Field("heading"),) * width, (part,)), []
    for chunk, batch in formats.scan(layout, chunk_rows):
        again = formats.read(layout, chunk)
        assert 0 < len(batch) <= chunk_rows
        assert again.cells.equals(batch.cells)
        assert again.lines.equals(batch.lines)
        assert again.all_shape_errors().equals(batch.all_shape_errors())
        found = zip(
            batch.lines, batch.cells.rows(), batch.all_shape_errors()["broken"], strict=True
        )
        rows += [(line, None if broken else cells) for line, cells, broken in found]
    return rows


def random_text(rng, dialect, width):
    """A valid table, that table with a few slips, or noise."""
    d, q = dialect.delimiter, dialect.quote or '"'
    atoms = ["a", "b", "é", "x^", "\ufeff", "\0", " ", "\t", "\\", d, d, q, q, "\n", "\r\n", "\r"]
    ends = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r", "\n\n"]])

    def cell():
        if rng.random() < 0.6:
            return rng.choice(["", "a", "b c", "é", "x^", "a", " a ", f"5{q}"])
        value = "".join(rng.choices(atoms, k=rng.randrange(5)))
        if dialect.escape:
            value = value.replace("\\", "\\\\")
        return q + value.replace(q, (dialect.escape or q) + q) + q

    if rng.random() < 0.2:
        return "".join(rng.choices(atoms, k=rng.randrange(40)))
    rows = (d.join(cell() for _ in range(width)) for _ in range(rng.randrange(1, 14)))
    text = "".join(row + rng.choice(ends) for row in rows)
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", *atoms]) + text[at + rng.randrange(2) :]
    return text


def check(seed, folder, monkeypatch):
    """Whether the file loaded. Only one with a broken record may be refused."""
    rng = random.Random(seed)
    dialect = Dialect(rng.choice(",,;\t|§"), *rng.choice([('"', "")] * 4 + [('"', "\\"), ("", "")]))
    width = rng.randint(1, 4)
    text = random_text(rng, dialect, width)
    monkeypatch.setattr(limits, "BLOCK_BYTES", rng.choice([5, 23, 1 << 20, 1 << 20]))
    monkeypatch.setattr(prescan, "is_needed", lambda *_: False)  # Rows of any length will do here.
    wanted = reference(text, dialect, width)
    try:
        rows = split(folder, text, dialect, width, rng.choice([1, 2, 5, 1000]))
    except InputError as error:
        line = int(re.search(r"line (\d+): a quote never closes", str(error))[1])
        rows, wanted = None, dict(wanted)[line]
    assert rows == wanted, (text, dialect, width)
    return rows is not None


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_scan_and_read_agree_with_the_reference(first, tmp_path, monkeypatch):
    assert sum(check(seed, tmp_path, monkeypatch) for seed in range(first, first + 50)) > 35


@pytest.mark.parametrize("seed", range(25))
def test_small_files_together_read_as_each_does_alone(seed, tmp_path):
    rng = random.Random(seed)
    oddities = ["Total,,9", "That is all folks.,,", "x", "", ' a,"b\nc",1', "a,b,c", "\ufeffx,y,\0"]
    for number in range(8):
        lines = [f'x{n},"é, {n}",{rng.choice(["", n])}' for n in range(rng.randint(0, 5))]
        if rng.random() < 0.4:
            lines.insert(rng.choice([0, len(lines)]), rng.choice(oddities))
        end = rng.choice(["\n", "\n", "\r\n"])
        text = end.join([rng.choice(["a,b,c"] * 5 + ["b,a,c"]), *lines]) + rng.choice(
            [end] * 5 + [""]
        )
        (tmp_path / f"{number}.csv").write_bytes(text.encode())
    options = {"into": table(a="text", b="text", c="text"), "delimiter": ",", "skip_rows": 0}
    together = load(tmp_path / "*.csv", chunk_rows=rng.choice([3, 7, 100]), **options)
    alone = [load(tmp_path / f"{number}.csv", **options) for number in range(8)]
    assert [dict(zip(together.names, row, strict=True)) for row in together.rows] == [
        dict(zip(one.names, row, strict=True)) for one in alone for row in one.rows
    ]
    assert together.lines == [line for one in alone for line in one.lines]
