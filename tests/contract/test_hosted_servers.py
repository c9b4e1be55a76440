"""URLs, types and extensions as hosted servers have them."""

import struct
import zoneinfo

import pytest

import importer
from importer.destinations import adapter, catalog_of, rows_of
from importer.destinations.mysql.types import type_of
from importer.settings.timing import zone
from tests.support.servers import PASSWORD


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("pgbouncer=true", "pgbouncer"),
        ("schema=public", "schema"),
        ("ssl=require", "ssl"),
        ("connection_limit=", "connection_limit"),
    ],
)
def test_an_unknown_url_parameter_is_named(db, file, query, name):
    with pytest.raises(importer.UsageError, match=f"no parameter '{name}'") as caught:
        importer.run(file("id", 1), database=f"{db.url}?{query}")
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_part_of_a_password_is_not_named_as_a_parameter(request, file, kind):
    url = request.getfixturevalue(kind).url
    for pasted in (f"{url}?password=a&hunter=2", url.replace(PASSWORD, "a/b?hunter=2")):
        with pytest.raises(importer.UsageError) as caught:
            importer.run(file("id", 1), database=pasted)
        assert "hunter" not in str(caught.value)


def test_a_vector_holds_four_bytes_for_each_dimension(mariadb, file):
    assert type_of("vector(3)", 1000).size == 12
    ((version,),) = mariadb.sql("SELECT version()")
    declared = "VARBINARY(12)" if "MariaDB" in version else "VECTOR(3)"
    mariadb.sql(f"CREATE TABLE items (id INT PRIMARY KEY, v {declared})")
    fits, too_long = struct.pack("<3f", 1, 2, 3), struct.pack("<4f", 1, 2, 3, 4)
    source = file("id,v", f"1,{fits.hex()}", f"2,{too_long.hex()}")
    rows = importer.run(source, database=mariadb.url, max_rejected="100%").rows
    assert (rows.inserted, rows.rejected) == (1, 1)
    assert mariadb.rows("items", "lower(hex(v))") == [(fits.hex(),)]


def test_zones_need_no_files_from_the_system():
    zoneinfo.reset_tzpath([])
    zoneinfo.ZoneInfo.clear_cache()
    try:
        assert str(zone("Europe/Oslo")) == "Europe/Oslo"
    finally:
        zoneinfo.reset_tzpath()


def test_a_size_of_0_does_not_mean_no_rows(postgres, file):
    """As under Citus. For an oid, this function takes the place of the built-in one."""
    url = postgres.url
    postgres.sql(
        "CREATE FUNCTION pg_relation_size(oid) RETURNS bigint LANGUAGE sql AS 'SELECT 0'",
        "CREATE TABLE items (id int PRIMARY KEY, name text)",
        "INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    )
    db = adapter(url)(url, 30, False)
    table = catalog_of(db).describe("items")
    assert (table.estimate, table.has_row_address) == (3, False)
    assert rows_of(db, table, ["id"], {}).versions().horizon() is None
    db.close()
    source = file("id,name", "1,a", "2,x", "4,d")
    rows = importer.run(source, database=url, mode="sync", max_deleted="100%").rows
    assert (rows.unchanged, rows.updated, rows.inserted, rows.deleted) == (1, 1, 1, 1)
    assert postgres.rows("items") == [(1, "a"), (2, "x"), (4, "d")]
