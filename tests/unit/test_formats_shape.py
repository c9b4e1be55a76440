"""No slip in a file's shape puts a value into the wrong column, and no ordinary file is refused."""

import gzip
import io
import re
import tarfile

import pytest

from importer.errors import InputError
from importer.formats import limits
from tests.unit.reading import load, load_text, table
from tests.unit.test_formats import PLAIN, ROWS, rejects_of

HEADER = ["sku", "name", "size", "price", "remark"]
STOCK = [
    ["G-1", "Rake", '"long, light"', "12.50", ""],
    ["G-2", "Hoe", "small", "7.25", "new"],
    ["G-3", "Spade", '27"', "30.00", ""],
    ["G-4", "Fork", "large", "9.99", "last few"],
    ["G-5", "Sieve", '"8"" mesh"', "4.10", ""],
]
TEXT = dict.fromkeys(HEADER, "text")


def cells_of(loaded):
    return [tuple(cell or "" for cell in row) for row in loaded.rows]


def slips(cells, delimiter):
    """A line with one separator more or less, or one stray quote, at each cell."""
    for n in range(len(cells) + 1):
        yield delimiter.join([*cells[:n], "", *cells[n:]])
    for n in range(1, len(cells)):
        yield delimiter.join(cells[:n]) + delimiter.join(cells[n:])
    for n, cell in enumerate(cells):
        yield delimiter.join([*cells[:n], f'"{cell}', *cells[n + 1 :]])


@pytest.mark.parametrize("line", range(len(STOCK) + 1))
@pytest.mark.parametrize(
    ("delimiter", "remark", "end"), [(",", "", []), (";", "none", []), (",", "", [""])]
)
def test_no_slip_stores_a_wrong_row(line, delimiter, remark, end, tmp_path):
    rows = [[*row[:-1], row[-1] or remark, *end] for row in [HEADER, *STOCK]]
    lines = [delimiter.join(row) for row in rows]
    right = load_text(tmp_path, "\n".join([*lines, ""]), into=table(**TEXT))
    wanted = {row[0]: dict(zip(HEADER, row, strict=True)) for row in right.rows}
    assert len(wanted) == len(STOCK)
    for slip in slips(rows[line], delimiter):
        content = "\n".join([*lines[:line], slip, *lines[line + 1 :], ""])
        try:
            loaded = load_text(tmp_path, content, into=table(**TEXT))
        except InputError:
            continue
        assert len(loaded.rows) + len(loaded.rejected) == len(STOCK), content
        assert line == 0 or len(loaded.rejected) <= 1, content
        for number, row in zip(loaded.lines, loaded.rows, strict=True):
            stored, truth = dict(zip(loaded.names, row, strict=True)), wanted[STOCK[number - 2][0]]
            if slip != delimiter.join(rows[line]).replace('27"', '"27"'):  # That is just quoting.
                assert stored.items() <= truth.items(), content


@pytest.mark.parametrize(
    ("body", "short", "rejected"),
    [
        ([*["x,1,a"] * 40, *["x,1"] * 20], 20, 0),
        ([*["x,1"] * 20, *["x,1,a"] * 40], 20, 0),
        ([*["x,1,a"] * 58, *["x,1"] * 2], 0, 2),
        ([*["x,1"] * 10, *["x,1,"] * 50], 0, 10),
        ([*["x,1,a,"] * 59, "x,1a,"], 0, 1),
        ([*["x,1,a,"] * 200, "x,1,a,stray"], 0, 1),
        ([*["x,y,1,"] * 50, *["x,y,1,a"] * 10], 0, 60),
    ],
)
@pytest.mark.parametrize("block", [300, limits.BLOCK_BYTES])
def test_the_whole_file_says_what_is_usual(body, short, rejected, block, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", block + 100)
    loaded = load_text(tmp_path, "\n".join(["k,n,note", *body, ""]), chunk_rows=25)
    assert (len(loaded.short), len(loaded.rejected)) == (short, rejected)


@pytest.mark.parametrize("evolve", [False, True])
@pytest.mark.parametrize("header", ["sku,namesize,remark", "SKU,Name Size,Remark"])
def test_glued_headings_over_an_empty_last_column_are_refused(header, evolve, tmp_path):
    rows, into = "\nA,Rake,long,\nB,Hoe,small,\n", table(**TEXT)
    with pytest.raises(InputError, match="runs name and size together"):
        load_text(tmp_path, header + rows, into=into, evolve=evolve)
    assert len(load_text(tmp_path, "sku,name,size" + rows, into=into, evolve=evolve).rows) == 2


def test_a_first_row_with_a_slip_does_not_set_the_width(tmp_path):
    loaded = load_text(tmp_path, "A,,Rake,4\nB,Hoe,5\nC,Axe,6\nD,Saw,7\n", no_header=True)
    assert (len(loaded.names), list(loaded.rejected)) == (3, [1])


def test_rejected_shapes_load_only_once_corrected(tmp_path):
    content = (
        "sku,name,note\nA,Rake,\nB,Hoe, big,\nC Axe,\n# D,Saw,old\nE,Pick,\nF,Awl,\n"
        "name,sku,note\nVice,G,\n"
    )
    text = rejects_of(load_text(tmp_path, content))
    assert load_text(tmp_path, text).rows == []
    text = text.replace("Hoe,big,(extra)", "Big hoe,").replace("C Axe,,(missing)", "C,Axe,")
    assert cells_of(load_text(tmp_path, text)) == [("B", "Big hoe", ""), ("C", "Axe", "")]


@pytest.mark.parametrize(
    "comment",
    [
        "# checked",
        "# checked, twice, today",
        "#checked",
        "#sold out,ask,Ann",
        "#note, see below",
        "// old,,",
        "-- page two --",
    ],
)
@pytest.mark.parametrize("pad", [False, True])
def test_comments_are_not_rows(comment, pad, tmp_path):
    loaded = load_text(tmp_path, PLAIN.replace("B,", f"{comment}\nB,"), pad_short_rows=pad)
    assert (loaded.rows, loaded.rejected) == (ROWS, {3: "is a comment, not data"})


@pytest.mark.parametrize(
    "second",
    [
        "\ndepot,city,staff\nD1,Rome,3\n",
        "\nDepots\ndepot,staff\nD1,3\nD2,4\nD3,5\nD4,6\n",
        "\ndepot,city\nNorth,Rome\nSouth,Bari\nEast,Pisa\n",
        "name,sku,qty\nAxe,C,6\n",
        "sku,name\nC,Axe\nD,Saw\nE,Awl\n",
    ],
)
@pytest.mark.parametrize("chunk_rows", [1, 100])
def test_a_second_table_is_not_rows(second, chunk_rows, tmp_path):
    loaded = load_text(tmp_path, PLAIN + second, chunk_rows=chunk_rows)
    assert (loaded.rows, len(loaded.rejected)) == (ROWS, len(second.split()))


def test_small_files_together_lose_their_comments_too(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(PLAIN.replace("B,", "# C,Axe,6\nB,"))
    assert load(tmp_path / "*.csv").rows == ROWS * 2


@pytest.mark.parametrize(
    "content",
    [
        "order,total\n#1001,5\n#1002,6\n",
        'sku,name\nA,x\n"# B",y\n',
        "rank,name\n# 1,Ann\n# 2,Bob\n",
        "colour\n#fff\nred\n",
        "sku,name,qty\nA,Rake,4\n\nB,Hoe,N/A\nC,Axe,6\n",
        "sku,name,qty\nA,Rake,4\n\nB,Hoe,many\nC,Axe,6\n",
        'name,size,length\nPlank,2"x4,8"\nPipe,1/2" wide,3"\n',
        "name,city\nAnn,Rome\n\nBob,Bari\nCy,Pisa\n",
        "name,kind\nname,text\nsize,number\n",
        "country,2024,2025\nDE,2023,1999\n",
        "model,36,38,40\nOslo,1,2,3\n",
        "0,1,2\n5,6,7\n",
        "name,2026-01-01,2026-02-01\nRake,1,2\n",
        "q1,q2,address1\n5,6,12 High St\n",
    ],
)
def test_ordinary_rows_and_headers_are_left_alone(content, tmp_path):
    loaded = load_text(tmp_path, content)
    assert (len(loaded.rows), loaded.rejected) == (
        len([*filter(None, content.split("\n"))]) - 1,
        {},
    )


@pytest.mark.parametrize(
    ("content", "way_out"),
    [
        ("Rake,2026-03-04\nHoe,2026-03-05\n", "--no-header"),
        ("1,Rake,12.50\n2,Hoe,7.25\n", "--no-header"),
        ("Ann,ann@example.com\nBob,bob@example.com\n", "--no-header"),
        ("Stock list\nA-1,Rake,4\nA-2,Hoe,7\n", "--no-header"),
        ('a,b,c\n1,"Big,4\n2,x,5\n3,TV 27",6\n', "line 2.*--quote"),
        ('a,b,c\n"1,5","Big,4\n3,TV 27","6,5"\n', "line 2.*--quote"),
        ('a,"b,c\nx,TV 27",y\nx,y,z\n', "line 1.*--quote"),
        ('sku"name",note\nA,Rake,\nB,Hoe,\n', "more or fewer separators"),
        ("sku,,name,qty\nA,Rake,4\nB,Hoe,5\n", "--pad-short-rows"),
        (PLAIN + "\ndepot,city,staff,vans\n" + "D1,Rome,3,4\n" * 9, "two tables.*--skip-rows 4"),
    ],
)
def test_an_unclear_file_is_refused_with_the_way_out(content, way_out, tmp_path):
    with pytest.raises(InputError, match=way_out):
        load_text(tmp_path, content)


def test_flags_settle_an_unclear_file(tmp_path):
    assert len(load_text(tmp_path, "Rake,4\nHoe,7\n", skip_rows=0).rows) == 1
    assert len(load_text(tmp_path, 'a,b\n1,"Big\n2,TV 27"\n', quote="").rows) == 2
    assert len(load_text(tmp_path, 'a,b\n1,"Big\n2,TV 27"\n', quote='"').rows) == 1


def tarred(*names, form=tarfile.PAX_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=form) as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(PLAIN)
            archive.addfile(member, io.BytesIO(PLAIN.encode()))
    return stream.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_tar_of_one_file_loads(pack, form, tmp_path):
    assert load_text(tmp_path, pack(tarred("./._a.csv", "./a.csv", form=form))).rows == ROWS
    for content, message in ((tarred("a", "b"), "2 files"), (tarred("a")[:520], "cut off")):
        with pytest.raises(InputError, match=re.escape(message)):
            load_text(tmp_path, pack(content))
