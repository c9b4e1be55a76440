"""What a run is recorded under: its fingerprint, and its table's name."""

import pytest

from importer import Options
from importer.api.loads import fingerprint
from importer.api.sources import table_name
from importer.settings.values import checked

EVERY_OPTION = {
    "format": "csv",
    "delimiter": ";",
    "quote": "'",
    "escape": "\\",
    "encoding": "cp1252",
    "skip_rows": 1,
    "no_header": True,
    "sheet": "s",
    "decimal": ",",
    "date_format": "%d.%m.%Y",
    "null": ["NA"],
    "timezone": "UTC",
    "type": {"a": "text"},
    "rename": {"b": "c"},
    "evolve": True,
    "table": "t",
    "key": ["a"],
    "mode": "sync",
    "scope": {"s": 1},
    "update": "c",
    "touch": "u",
    "created": "n",
    "soft_delete": "d",
    "cascade": True,
    "atomic": True,
    "chunk_rows": 5,
    "workers": 2,
    "queued": True,
    "detach": True,
    "rate_limit": "5/s",
    "fail_fast": True,
    "max_deleted": 3,
    "max_changed": "5%",
    "max_rejected": 1,
    "max_jump": {"c": "9%"},
    "record": False,
    "rejects": "r.csv",
    "pad_short_rows": True,
    "columns": {"c": {"from": "C", "lookup": {"table": "o", "match": "m"}}},
    "missing_source": "skip",
    "cleanup": "delete",
} | {event: [{"sql": "SELECT 1"}] for event in ("then", "catch", "finally", "failed")}
APPEND = "0869d7ef74e0e96e7b89ed547fc0fb6aa5957ce10193fec5c798759db87f9c8b"


@pytest.mark.parametrize(
    ("values", "released"),
    [
        ({}, "c82163fd38d5c6d7456e7f53d2d2716d5f789df00019ed6c2fe1505f708ceaf8"),
        ({"mode": "append"}, APPEND),
        ({"mode": "append", "quote": '"', "max_rejected": 5}, APPEND),
        (EVERY_OPTION, "3bab700d253664dfe8233ff1215a7d836170eda0bb6e2bb2745907bdad52718e"),
    ],
)
def test_the_fingerprint_is_what_the_release_computed(values, released):
    """With another, an append that 0.1.0 left half done would start over, and double its rows."""
    assert fingerprint(["abc"], checked(values, Options, "test")) == released


@pytest.mark.parametrize(
    ("name", "table"),
    [
        *(
            (f"stock.{ending}", "stock")
            for ending in ("csv.gz", "tar", "tgz", "csv.tar.gz", "tar.zst", "tar.bz2", "tar.xz")
        ),
        # 0.1.0 loaded these, so their tables keep their names.
        ("stock.csv.bz2", "stock_csv_bz2"),
        ("stock.csv.xz", "stock_csv_xz"),
        ("stock.tar.csv", "stock_tar"),
        ("stock.tar.zip", "stock_tar"),
        ("stock.xz.csv.gz", "stock_xz"),
    ],
)
def test_a_table_is_named_without_the_endings_of_its_file(name, table):
    assert table_name(name) == table
