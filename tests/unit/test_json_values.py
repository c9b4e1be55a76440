"""What JSON says of a value's type holds."""

import pytest

from importer.errors import InputError
from tests.unit.reading import load_text, table


def load(folder, values, type=None, **options):
    content = "".join(f'{{"v":{value}}}\n' for value in values)
    loaded = load_text(folder, content, "a.jsonl", into=type and table(v=type), **options)
    return loaded.kinds[0], [row[0] for row in loaded.rows]


@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        (['"3.10"', '"3.9"'], "text", ["3.10", "3.9"]),
        (['"yes"', '"no"'], "text", ["yes", "no"]),
        (["1", '"2"'], "text", ["1", "2"]),
        (['"2026-03-04"', '"25/03/2026"'], "date", ["2026-03-04", "2026-03-25"]),
        (['"2026-03-04"', '"soon"'], "text", ["2026-03-04", "soon"]),
    ],
)
def test_strings_stay_text_unless_all_are_dates(tmp_path, values, kind, read):
    assert load(tmp_path, values) == (kind, read)


def test_a_number_column_reads_strings_under_the_decimal_mark(tmp_path):
    found = load(tmp_path, ['"1.299"', "1.299", '"2,5"'], "decimal", decimal=",")
    assert found == ("decimal", ["1299", "1.299", "2.5"])


def test_a_decimal_comma_does_not_respell_a_number_in_a_text_column(tmp_path):
    assert load(tmp_path, ["2.10"], "text", decimal=",") == ("text", ["2.10"])


def test_numbers_do_not_settle_the_mark_of_the_strings_among_them(tmp_path):
    with pytest.raises(InputError, match="--decimal"):
        load(tmp_path, ["5", '"1,299"'], "decimal")


def test_a_text_column_of_numbers_and_strings_is_refused_under_a_decimal_comma(tmp_path):
    assert load(tmp_path, ["15", '"x"'], decimal=",") == ("text", ["15", "x"])
    with pytest.raises(InputError, match="--type"):
        load(tmp_path, ["1.5", '"x"'], decimal=",")
