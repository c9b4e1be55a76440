"""Shapes of files, formats, limits, and the rejects file."""

import bz2
import csv
import gzip
import io
import lzma
import os
import subprocess
import sys
import zipfile
from datetime import date, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from importer import formats
from importer.errors import InputError, SourceChangedError, UsageError
from importer.formats import limits
from importer.formats.parquet import reader as parquet
from tests.unit.reading import load, load_text, table

PLAIN = "sku,name,qty\nA,Rake,4\nB,Hoe,5\n"
ROWS = [("A", "Rake", "4"), ("B", "Hoe", "5")]


def zipped(*names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, PLAIN)
    return stream.getvalue()


SAME_TABLE = {
    "pipes": PLAIN.replace(",", "|"),
    "tabs and CR": PLAIN.replace(",", "\t").replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "bare separators": PLAIN.replace("B,", ",,\n \nB,") + ",,\n",
    "padded title": "Stock list,,\n,,\n" + PLAIN,
    "title with a comma": "Stock, March\n" + PLAIN,
    "details": "Supplier:,Acme\nDate:,2026-03-04\n\n" + PLAIN,
    "comment": "# made by, for, Acme\n" + PLAIN,
    "group names": "Product,,Stock\n" + PLAIN,
    "BOM and sep": "\ufeffsep=;\r\n" + PLAIN.replace(",", ";"),
    "single quotes": "'sku','name','qty'\n'A','Rake',4\n'B','Hoe',5\n",
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "zstd": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "zip": zipped("a.csv", "__MACOSX/._a.csv"),
    "JSON Lines": '{"sku":"A","name":"Rake","qty":4}\r\n\n{"qty":5,"sku":"B","name":"H\\u006fe"}',
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_each_form_gives_the_same_table(form, tmp_path):
    loaded = load_text(tmp_path, SAME_TABLE[form], name="stdin", chunk_rows=1)
    assert (loaded.names, loaded.rows, loaded.rejected) == (["sku", "name", "qty"], ROWS, {})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
        ("a,b,c\n" + PLAIN, {"skip_rows": 1}),
        (PLAIN.partition("\n")[2], {"no_header": True}),
        (PLAIN.replace(",", "~"), {"delimiter": "~"}),
        (PLAIN.replace(",", "\t"), {"delimiter": "tab"}),
        (PLAIN.replace("Hoe", "$Hoe$"), {"quote": "$"}),
    ],
)
def test_flags_settle_the_form(content, options, tmp_path):
    assert load_text(tmp_path, content, **options).rows == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("name\nAda\nSmith, J\nBob\n", [("Ada",), ("Bob",)]),
        ("sku,name\nA,Rake,x\nB,Hoe,y\n", []),
        ("sku;price, EUR\nA;1,5\nB;2,5\n", [("A", "1.5"), ("B", "2.5")]),
        ("sku,tags\nA,x;y;z\nB,p;q;r\n", [("A", "x;y;z"), ("B", "p;q;r")]),
        (",qty\n0,4\n1,5\n", [("0", "4"), ("1", "5")]),
        ("sku,,\nA,1,2\nB,3,4\n", [("A", "1", "2"), ("B", "3", "4")]),
        ("sku,2025,2026\nA,1,2\n", [("A", "1", "2")]),
        ("a,b\nx^,1\n", [("x^", "1")]),  # polars takes these first bytes for zlib.
        ("brand,land,n\nEsso,US,1\nTotal,FR,2\n", [("Esso", "US", "1"), ("Total", "FR", "2")]),
    ],
)
def test_data_is_not_mistaken_for_a_title_or_a_total(content, rows, tmp_path):
    assert load_text(tmp_path, content).rows == rows


@pytest.mark.parametrize("chunk_rows", [1, 2, 100])
def test_bad_shapes_cost_their_own_rows(chunk_rows, tmp_path):
    content = (
        'id,name,qty\n1,"Big,4\n2,ok,5\n3,"a" b,6\n4,x,y,7\nid,name,qty\n5,"ok",8\n6,short\n'
        "Total,,30\n\nPrices exclude tax\n"
    )
    loaded = load_text(tmp_path, content, chunk_rows=chunk_rows)
    assert loaded.lines == [3, 7]
    assert list(loaded.rejected) == [2, 4, 5, 6, 8, 9, 11]
    assert loaded.kinds == ["integer", "text", "integer"]
    padded = load_text(tmp_path, content, chunk_rows=chunk_rows, pad_short_rows=True)
    assert (padded.lines, padded.short) == ([3, 7, 8], [(8, "qty")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\r\n", "empty"),
        (PLAIN.encode() * 9000 + b"C,caf\xe9,1\n", "line 27001.*--encoding"),
        (PLAIN.encode("utf-16-le"), "--encoding"),
        (b'a,b,c\n1,"one\ntwo "x" y",3\n', "line 2: a quote never closes"),
        (gzip.compress(PLAIN.encode())[:-9], "cut off"),
        (pa.compress(PLAIN.encode() * 99, "zstd", asbytes=True)[:-9], "cut off"),
        (zipped("a.csv")[:-30], "cut off"),
        (zipped("a.csv", "b.csv"), "2 files"),
        (b"PAR1\x15 and no more", "cut off"),
        (b'[\n{"a": 1}\n]', "not JSON Lines"),
        (b"\xd0\xcf\x11\xe0", "Excel"),
        (b"a," * 1600 + b"a\n", "1,600 columns"),
        (b"a," * 50_000 + b"a\n", "1,600 columns"),
        (PLAIN.encode() + b"a," * 50_000 + b"\n", "line 4.*limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_text(tmp_path, content)


@pytest.mark.parametrize("start", ["", PLAIN, PLAIN + 'C,"\n', '{"a":"'])
def test_a_record_past_the_limit_is_refused(start, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 100_000)
    with pytest.raises(InputError, match="past the limit"):
        load_text(tmp_path, start + "x" * 200_000)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 100_000)
    with pytest.raises(InputError, match="decompressed size"):
        load_text(tmp_path, gzip.compress(b"a\n" * 100_000))


@pytest.mark.parametrize(
    "options", [{"encoding": "nope"}, {"encoding": "hex"}, {"delimiter": ";;"}, {"delimiter": '"'}]
)
def test_wrong_flags_are_usage_errors(options, tmp_path):
    with pytest.raises(UsageError, match=f"--{next(iter(options))}"):
        load_text(tmp_path, PLAIN, **options)


def test_files_share_chunks_whatever_their_order_of_columns(tmp_path):
    (tmp_path / "1.csv").write_text(PLAIN)
    (tmp_path / "2.csv").write_text("QTY;Name;SKU\n6;Axe;C\n7;Saw\n")
    loaded = load(tmp_path / "*.csv", pad_short_rows=True)
    assert loaded.rows == [*ROWS, ("C", "Axe", "6"), (None, "Saw", "7")]
    assert (loaded.chunks, loaded.short) == (1, [(3, "sku")])
    (tmp_path / "3.csv").write_text("sku,name,stock\n")
    with pytest.raises(InputError, match=r"3\.csv.*lacks 'qty'"):
        load(tmp_path / "*.csv")


def test_chunks_are_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 100)
    assert load_text(tmp_path, "a,b\n" + "123456,89\n" * 50).chunks == 5


def test_changed_bytes_fail_the_chunk(tmp_path):
    path = tmp_path / "data.csv"
    layout = load_text(tmp_path, PLAIN).layout
    ((spans, _),), before = formats.scan(layout, 10), path.stat()
    path.write_text(PLAIN.replace("4", "9"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(SourceChangedError):
        formats.read(layout, spans)


def test_csv_does_not_import_pyarrow():
    code = "import sys, importer.columns; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_json_lines_keep_numbers_exact(tmp_path):
    content = (
        '{"id":1,"n":123456789012345678.91,"s":"","tags":[1.10]}\nnot json\n'
        '{"id":2,"n":1e-3,"s":"a\\n\\"b","late":true}\n'
    )
    loaded = load_text(tmp_path, content)
    assert loaded.kinds == ["integer", "decimal", "text", "json", "boolean"]
    assert loaded.rows == [
        ("1", "123456789012345678.91", "", "[1.10]", None),
        ("2", "0.001", 'a\n"b', None, "true"),
    ]
    assert (loaded.lines, list(loaded.rejected), loaded.short) == ([1, 3], [2], [])


def test_json_lines_as_python_writes_them(tmp_path):
    loaded = load_text(tmp_path, '{"a":NaN,"b":"NaN"}\n{"a":1,"b":"\\ud800"}\n')
    assert (loaded.rows, list(loaded.rejected)) == ([(None, "NaN")], [2])


PARQUET = [
    (pa.array([2**64 - 1], pa.uint64()), "decimal", "18446744073709551615"),
    (pa.array([Decimal("1E-30")], pa.decimal256(50, 30)), "decimal", f"0.{'0' * 29}1"),
    (pa.array([Decimal("1.234")]), "decimal", "1.234"),
    (pa.array([float("nan")]), "float", "NaN"),
    (pa.array([1e30]), "float", "1e+30"),
    (pa.array(["0042"]).dictionary_encode(), "text", "0042"),
    (pa.array(["42"]), "text", "42"),
    (pa.array([b"\0\xff"]), "binary", "00ff"),
    (pa.array([b"\xab" * 16], pa.uuid()), "uuid", "abababab-abab-abab-abab-abababababab"),
    (pa.array([date(1, 1, 1)]), "date", "0001-01-01"),
    (pa.array([time(10, 0, 0, 250_000)]), "time", "10:00:00.25"),
    (pa.array([-1], pa.timestamp("ms", "+05:30")), "timestamptz", "1969-12-31 23:59:59.999+00:00"),
    (pa.array([1], pa.timestamp("ns")), "text", "1970-01-01 00:00:00.000000001"),
    (pa.array([90], pa.duration("s")), "text", "PT1M30S"),
    (
        pa.array([[("k", Decimal("0.10"))]], pa.map_(pa.string(), pa.decimal128(5, 2))),
        "json",
        '{"k":0.10}',
    ),
    (pa.array([{"a": ['"', None], "b": float("inf")}]), "json", '{"a":["\\"",null],"b":"inf"}'),
    (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), "json", "[1,2]"),
    (pa.nulls(1), "text", None),
]


@pytest.mark.parametrize(("array", "kind", "text"), PARQUET, ids=[str(c[0].type) for c in PARQUET])
def test_parquet_keeps_its_types(array, kind, text, tmp_path):
    column = pa.concat_arrays([array, pa.nulls(1, array.type), array])
    pq.write_table(pa.table({"v": column}), tmp_path / "a.parquet")
    loaded = load(tmp_path / "a.parquet", chunk_rows=2, decimal=",")
    assert (loaded.kinds, loaded.rows) == ([kind], [(text,), (None,), (text,)])


@pytest.mark.parametrize(("group_rows", "chunks"), [(3, 6), (25, 6), (50, 5)])
def test_row_groups_are_merged_split_or_copied(group_rows, chunks, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 40)
    pq.write_table(pa.table({"n": range(50)}), tmp_path / "a.parquet", row_group_size=group_rows)
    loaded = load(tmp_path / "a.parquet", chunk_rows=10)
    assert loaded.rows == [(str(n),) for n in range(50)]
    assert (loaded.lines, loaded.chunks) == (list(range(1, 51)), chunks)


def test_a_folder_of_parts_keeps_its_partition_columns(tmp_path):
    pq.write_to_dataset(pa.table({"n": [1, 2], "land": ["DE", "NA"]}), tmp_path / "set", ["land"])
    assert load(tmp_path / "set").rows == [("1", "DE"), ("2", "NA")]


def test_parquet_rejects_what_no_database_holds(tmp_path):
    columns = {"s": ["a", "\0", "c"], "d": pa.array([0, 0, 2**30], pa.date32())}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert list(load(tmp_path / "a.parquet").rejected) == [2, 3]


def rejects_of(loaded):
    stream = io.BytesIO()
    formats.write_rejects(stream, loaded.layout, loaded.rejects, loaded.columns)
    return stream.getvalue().decode("utf-8-sig")


def test_rejects_are_safe_and_load_again_unchanged(tmp_path):
    notes = ["=1+1", "'=1", "'tis", " @x", "-5", "", "(missing)", 'a,"b"\r\n', "\tx"]
    source = io.StringIO()
    csv.writer(source, quoting=csv.QUOTE_ALL).writerows(
        [["=note", "n"], *([n, "?"] for n in notes)]
    )
    into = table(note="text", n="integer")
    text = rejects_of(load_text(tmp_path, source.getvalue(), into=into, quote='"'))
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    assert header == ["_line", "_column", "_reason", "'=note", "n"]
    assert [row[3] for row in rows[:5]] == ["'=1+1", "''=1", "'tis", "' @x", "-5"]
    mended = load_text(tmp_path, text.replace("?", "1"), into=into, delimiter=";", skip_rows=2)
    assert mended.layout.is_rejects_file
    assert mended.rows == [(note, "1") for note in notes]


def test_rejects_keep_surplus_and_missing_cells(tmp_path):
    into = table(id="integer", name="text", qty="integer")
    content = "id,name,qty\n1,a,b,=c,4\n?,Hoe\n"
    text = rejects_of(load_text(tmp_path, content, into=into, pad_short_rows=True))
    assert text.splitlines()[1].endswith("1,a,b,'=c,4")
    mended = load_text(tmp_path, text.replace("?", "2"), into=into)
    assert (list(mended.rejected), mended.short) == ([2], [(3, "qty")])


def test_rejects_remember_how_their_source_was_read(tmp_path):
    content = "id;price;day\n1;2,50;25/06/2026\n?;1.234;04/03/2026\n"
    into = table(id="integer", price="decimal", day="date")
    loaded = load_text(tmp_path, content, into=into)
    mended = load_text(tmp_path, rejects_of(loaded).replace("?", "2"), into=into)
    assert mended.rows == [("2", "1234", "2026-03-04")]
    with pytest.raises(InputError, match="--decimal"):
        load_text(tmp_path, rejects_of(loaded).replace("?", "2") + ",,,3,2.50,\n", into=into)
