"""A reading option must fit the file that it is given for."""

import polars as pl
import pytest

import importer


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("items.csv", {"sheet": "Prices"}),
        ("items.csv", {"rename": {"Article": "code"}}),
        ("items.parquet", {"delimiter": ";"}),
        ("items.parquet", {"skip_rows": 1}),
        ("items.jsonl", {"no_header": True}),
    ],
)
def test_an_option_that_does_not_fit_is_refused(sqlite, name, options):
    frame = pl.DataFrame({"sku": ["a"]})
    frame.write_csv("items.csv")
    frame.write_parquet("items.parquet")
    frame.write_ndjson("items.jsonl")
    with pytest.raises(importer.UsageError, match=next(iter(options)).replace("_", "-")):
        importer.run(name, **options)
    assert importer.run(name).rows.inserted == 1
