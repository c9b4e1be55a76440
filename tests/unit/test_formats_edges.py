"""The top and the bottom of a table, the bulk paths, and progress."""

import json
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from importer import formats
from importer.formats import limits
from importer.formats.jsonl import reader as jsonl
from tests.unit.reading import load, load_text


@pytest.mark.parametrize(
    ("content", "rejected"),
    [
        ("name,price\nColgate,3.50\nOral,4.10\nTotal,2.99\n", []),
        ("name,price\nColgate,3.50\nOral,4.10\nTotal,7.60\n", [4]),
        ("name,price\nSale,3.50\nRefund,-3\nTotal,0.50\n", [4]),
        ("name,brand,price,note\nA,x,3.50,\nB,y,4,n\nTotal,Colgate,2.99,\n", []),
        ("name,price,currency\nA,3.50,EUR\nB,4,EUR\nTotal,7.50,EUR\n", [4]),
        ("name,price,since\nA,1,2026-01-02\nB,2,2026-01-02\nTotal,9,2026-01-02\n", []),
        ("sku,name,price\nA,x,3\nB,y,4\nTotal,,2\n", [4]),
        ("name\nApple\nTotal\n", []),
        ("name,city\nAnn Lee,Rome\nBob van Dam\n", []),
        ("name,city\nAnn Lee,Rome\n\nSource: the register\n", [4]),
    ],
)
def test_a_last_row_is_data_unless_it_closes_the_table(content, rejected, tmp_path):
    assert list(load_text(tmp_path, content, pad_short_rows=True).rejected) == rejected


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("Sales\ncountry,2024,2025\nDE,1,2\nFR,3,4\n", ("country", "2024", "2025")),
        ("# code,name\nx,a\ny,b\n", ("# code", "name")),
        ("# Exported 2026, by Ann\ncode,name\nx,a\ny,b\n", ("code", "name")),
        ("Exported:,2026-01-02\nBy:,Ann\n\nsku,price\nA,1\nB,2\n", ("sku", "price")),
        ("Name:,Price:\nA,1\nB,2\n", ("Name:", "Price:")),
    ],
)
def test_the_header_is_told_from_what_stands_above_it(content, header, tmp_path):
    loaded = load_text(tmp_path, content)
    assert (loaded.layout.header, len(loaded.rows)) == (header, 2)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_few_irregular_lines_keep_their_places(end, tmp_path):
    lines = [f"{n},é{n}" for n in range(500)]
    lines[0], lines[70], lines[71], lines[499] = '0, " a "', "70,a,b", '71,"a"b', "499"
    content = end.join(["id,name", *lines, ""])
    loaded = load_text(tmp_path, content, chunk_rows=250, pad_short_rows=True)
    assert (list(loaded.rejected), loaded.short) == ([72, 73], [(501, "name")])
    middle = [(str(n), f"é{n}") for n in range(1, 499) if n not in (70, 71)]
    assert loaded.rows == [("0", " a "), *middle, ("499", None)]


def test_written_timestamps_are_read_whole(tmp_path):
    cells = ["25/03/2026 1:05 PM", '"01/04/2026, 13:05:09.50"', "2/4/2026", "2/4/2026 24:61"]
    loaded = load_text(tmp_path, "\n".join(["at", *cells, ""]), type={"at": "timestamp"})
    times = ["2026-03-25 13:05:00", "2026-04-01 13:05:09.5", "2026-04-02 00:00:00"]
    assert (loaded.rows, list(loaded.rejected)) == ([(time,) for time in times], [5])


def test_a_day_number_is_named_as_such(tmp_path):
    loaded = load_text(tmp_path, "day\n46327\n", type={"day": "date"})
    assert "day number" in loaded.rejected[2]


@pytest.mark.parametrize("seed", range(12))
def test_simple_json_lines_read_as_parsed_ones_do(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    texts = ["", "a", "é, ", "x,", "{", "} ", "null", ',"b":', "two\nlines"]
    values = [*map(json.dumps, texts), "null", "true", "-0", "1.10", "1e3", "[1, 2]", "9" * 30]
    keys = ["a", "b", rng.choice(["a b", "a.*", ",", "null", "é"])]
    lines = []
    for _ in range(200):
        comma, colon = rng.choice([(",", ":"), (", ", ": ")])
        some = keys if rng.random() < 0.9 else rng.sample([*keys, "late"], 2)
        lines.append("{" + comma.join(f'"{k}"{colon}{rng.choice(values)}' for k in some) + "}")
    lines[150] = lines[150][:-1]
    options = {"name": "a.jsonl", "decimal": rng.choice([None, ","])}
    # Such a mix of numbers and strings is refused under a decimal comma, but must read alike.
    monkeypatch.setattr(
        "importer.columns.TypeInference.settle", lambda self: (self.provisional(), [])
    )
    parsed = load_text(tmp_path, "\n".join(lines), **options)
    monkeypatch.setattr(jsonl, "_SAMPLE", 20)
    quick = load_text(tmp_path, "\n".join(lines), **options)
    assert (quick.rows, quick.lines, quick.columns) == (parsed.rows, parsed.lines, parsed.columns)
    assert list(quick.rejected) == [151]


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_the_share_of_the_work_follows_the_rows(write, tmp_path):
    (tmp_path / "parts").mkdir()
    for name in "ab":
        write(pl.DataFrame({"id": range(1000, 2000)}), tmp_path / "parts" / name)
    layout = load(tmp_path / "parts").layout
    shares = [formats.share(layout, spans[-1]) for spans, _ in formats.scan(layout, 500)]
    assert shares == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.01)


def test_a_total_in_a_glob_of_rejects_files_is_rejected_again(tmp_path):
    for name in "ab":
        rows = "_line,_column,_reason,sku,qty\n2,qty,bad,x,1\n3,qty,bad,y,2\n4,,total,Total,3\n"
        (tmp_path / f"{name}.csv").write_text(rows)
    assert [row[0] for row in load(tmp_path / "*.csv").rows] == ["x", "y", "x", "y"]


def test_json_lines_are_copied_alike_each_time(tmp_path, monkeypatch):
    """A resumed run reads a new copy at the old copy's offsets."""
    monkeypatch.setattr(limits, "BLOCK_BYTES", 400)
    rows = [{f"c{k}": n if n > 6 * k else None for k in range(12)} for n in range(100)]
    text = "".join(f"{json.dumps(row)}\n" for row in rows)
    monkeypatch.setattr(jsonl, "_SAMPLE", 2)
    parts = [load_text(tmp_path, text, "rows.jsonl").layout.parts[0] for _ in range(6)]
    assert len({part.file.size for part in parts}) == 1


def test_nested_lists_of_nulls(tmp_path):
    table = pa.table({"c": [[[None]], [[None], [None, None]], [], [[None]]]})
    pq.write_table(table, tmp_path / "a.parquet")
    rows = [("[[null]]",), ("[[null],[null,null]]",), ("[]",), ("[[null]]",)]
    assert load(tmp_path / "a.parquet").rows == rows


def test_a_stored_plain_span_may_list_irregular_records(tmp_path):
    layout = load_text(tmp_path, "a,b\nx,1\n y ,2\nz,3\n").layout
    (((span,), _),) = formats.scan(layout, 10)
    old = replace(span, plain=True, odd=((1, 4, 10),))
    assert formats.read(layout, [old]).cells.rows() == [("x", "1"), ("y", "2"), ("z", "3")]
