"""Tables that applications made, with all their rules."""

import os
import subprocess
import sys
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

import importer

DJANGO = """
from django.db import models
class Brand(models.Model):
    name = models.CharField(max_length=20)
class Product(models.Model):
    sku = models.CharField(max_length=8, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    stock = models.PositiveIntegerField(db_default=0)
    active = models.BooleanField()
    extra = models.JSONField(null=True)
    brand = models.ForeignKey(Brand, null=True, on_delete=models.PROTECT)
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)
"""
MANAGE = """
import pymysql, django, django.core.management as management
pymysql.install_as_MySQLdb()
django.setup()
management.call_command("makemigrations", "shop")
management.call_command("migrate")
from shop.models import Brand
Brand.objects.create(id=1, name="Acme")
"""


def rejected():
    with importer.Client() as client:
        return {row.line: row.column for row in client.rejects()}


def test_a_table_that_django_made(db, file):
    url = urlsplit(db.url)
    engine = {"sqlite": "sqlite3", "postgres": "postgresql", "mariadb": "mysql"}[db.kind]
    login = {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
    database = {"ENGINE": f"django.db.backends.{engine}", "NAME": url.path[1:], **login}
    file(
        f"DATABASES = {{'default': {database}}}",
        "INSTALLED_APPS = ['shop']",
        name="site_settings.py",
    )
    file(DJANGO, name="shop/models.py")
    file(name="shop/__init__.py")
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "site_settings"}
    subprocess.run([sys.executable, "-c", MANAGE], env=env, check=True, capture_output=True)

    header, good = (
        "id,SKU,Price,Active,Extra,brand_id",
        ['70,a,1.50,yes,"{""b"": 1,""a"":2}",1', "71,b,2,no,,"],
    )
    bad = [
        "72,far-too-long,1,no,,",
        "73,c,1.00000000000000005,no,,",
        "74,d,1,no,{,",
        "75,e,1,no,,9",
        "76,f,,no,,",
    ]
    importer.run(file(header, *good), table="shop_product")
    ids = db.rows("shop_product", "id, sku, stock")
    assert ids == [(1, "a", 0), (2, "b", 0)]
    rows = importer.run(file(header, good[0], "5,b,3,no,,"), table="shop_product").rows
    assert (rows.unchanged, rows.updated) == (1, 1)
    importer.run(file(header, *good, "6,new,1,no,,"), table="shop_product")
    assert db.rows("shop_product", "id, sku, stock") == [*ids, (3, "new", 0)]
    importer.run(file(header, *good, *bad), table="shop_product")
    assert rejected() == {4: "sku", 5: "price", 6: "extra", 7: "brand_id", 8: "price"}


def test_a_table_shaped_like_laravels(mariadb, file):
    mariadb.sql(
        "CREATE TABLE products (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,"
        " sku VARCHAR(255) NOT NULL UNIQUE, qty INT UNSIGNED NOT NULL DEFAULT"
        " 0, weight DOUBLE(8,2),"
        " state ENUM('draft', 'it''s live') NOT NULL DEFAULT 'draft', created_at TIMESTAMP NULL,"
        " updated_at TIMESTAMP NULL) DEFAULT CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci"
    )
    header = "sku,qty,weight,state"
    lines = ["Café,1,0.50,draft", "🙂,4294967295,,it's live", '"cafe ",2,0.50,draft']
    bad = ["a,-1,1,draft", "b,1,0.505,draft", "c,1,1,gone"]
    for count in ("inserted", "unchanged"):
        rows = importer.run(file(header, *lines, *bad), table="Products", database=mariadb.url).rows
        assert (getattr(rows, count), rows.superseded, rows.rejected) == (2, 1, 3)
    assert mariadb.rows("products", "sku, qty") == [("Café", 2), ("🙂", 4294967295)]


def test_mysqls_own_types_never_alter_a_value(mariadb, file):
    mariadb.sql(
        "CREATE TABLE items (id BIGINT UNSIGNED PRIMARY KEY, old VARCHAR(9)"
        " CHARSET latin1, f FLOAT,"
        " y YEAR, b BIT(4), raw VARBINARY(4), t TIME(2), z INT(5) ZEROFILL,"
        " at TIMESTAMP NULL DEFAULT NULL ON UPDATE CURRENT_TIMESTAMP)"
    )
    good = "18446744073709551615,Größe,0.1,2026,9,00ff,10:00:00.5,42,2026-03-04T10:00:00+02:00"
    bad = [
        "1,日本,,,,,,,",
        "2,,0.123456789,,,,,,",
        "3,,,69,,,,,",
        "4,,,,16,,,,",
        "5,,inf,,,,,,",
        "6,,,,,,,,1900-01-01T00:00:00Z",
    ]
    header = "id,old,f,y,b,raw,t,z,at"
    for line, count in (
        (good, "inserted"),
        (good, "unchanged"),
        (good.replace(",42,", ",7,"), "updated"),
    ):
        rows = importer.run(file(header, line, *bad), database=mariadb.url).rows
        assert (getattr(rows, count), rows.rejected) == (1, 6)
    assert mariadb.rows("items", "old, HEX(raw), CONCAT(at)") == [
        ("Größe", "00FF", "2026-03-04 08:00:00")
    ]


def test_postgresqls_own_types(postgres, file):
    postgres.sql(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok', 'bad'); CREATE SCHEMA \"Shop\"",
        'CREATE TABLE "Shop"."Items" ("Code" citext, region int, m mood, u uuid, j jsonb,'
        ' tags text[], cents numeric(4,2)[], ip inet, f real, PRIMARY KEY ("Code", region))'
        " PARTITION BY LIST (region)",
        'CREATE TABLE one PARTITION OF "Shop"."Items" FOR VALUES IN (1)',
    )
    uuid = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
    good = [
        "ab,1,bad,,,,,,",
        f'AB,1,ok,{uuid},"{{""b"":1, ""a"":1.10}}","[""x y""]","{{1.5}}",10.0.0.1,0.1',
    ]
    bad = ["c,2,,,,,,,", "d,1,so-so,,,,,,", "e,1,,,,,{1.555},,", "f,1,,,,,,nowhere,"]
    path = file("code,region,m,u,j,tags,cents,ip,f", *good, *bad)
    for count in ("inserted", "unchanged"):
        rows = importer.run(path, table="shop.items", database=postgres.url).rows
        assert (getattr(rows, count), rows.superseded, rows.rejected) == (1, 1, 4)
    assert postgres.rows("one", '"Code"::text, m::text, u::text, j::text, tags') == [
        ("ab", "ok", uuid.lower(), '{"a": 1.10, "b": 1}', ["x y"])
    ]


def test_computed_columns_triggers_and_defaults(db, file):
    log = "INSERT INTO log VALUES (NEW.sku)"
    trigger = f"BEGIN {log}; END"
    if db.kind == "postgres":
        db.sql(
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN"
            f" {log}; RETURN NEW; END'"
        )
        trigger = "EXECUTE FUNCTION note()"
    db.sql(
        "CREATE TABLE log (sku TEXT)",
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, qty INTEGER, shelf INTEGER DEFAULT 4,"
        " twice INTEGER GENERATED ALWAYS AS (qty * 2) STORED)",
        f"CREATE TRIGGER noted AFTER UPDATE ON items FOR EACH ROW {trigger}",
    )
    importer.run(file("sku,qty,twice", "a,1,0", "b,2,0"))
    importer.run(file("sku,qty,twice", "a,1,0", "b,3,0"))
    assert db.rows("items") == [("a", 1, 4, 2), ("b", 3, 4, 6)]
    assert db.rows("log") == [("b",)]


def test_constraints_reject_exactly_their_rows(db, file):
    deferred = "" if db.kind == "mariadb" else "DEFERRABLE INITIALLY DEFERRED"
    db.sql(
        "CREATE TABLE brands (id INTEGER PRIMARY KEY)",
        "INSERT INTO brands VALUES (1)",
        "CREATE TABLE items (id INTEGER NOT NULL UNIQUE, qty INTEGER CHECK"
        " (qty >= 0), brand INTEGER,"
        f" ean INTEGER UNIQUE, FOREIGN KEY (brand) REFERENCES brands (id) {deferred})",
    )
    lines = [
        f"{n},{-1 if n % 100 == 1 else 1},{9 if n % 100 == 2 else 1},{n - 3 if n % 100 == 3 else n}"
        for n in range(5000)
    ]
    importer.run(file("id,qty,brand,ean", *lines), key="id", chunk_rows=2500)
    assert set(rejected()) == {n + 2 for n in range(5000) if n % 100 in (1, 2, 3)}
    assert db.count("items") == 4850


def test_a_parent_must_come_before_its_child_whatever_the_chunks(db, file):
    for rows in (1, 100):
        name = f"tree{rows}"
        db.sql(
            f"CREATE TABLE {name} (id INTEGER NOT NULL UNIQUE, up INTEGER, FOREIGN KEY"
            f" (up) REFERENCES {name} (id))"
        )
        importer.run(file("id,up", "1,", "2,3", "3,1", "4,3"), table=name, chunk_rows=rows)
        assert db.rows(name) == [(1, None), (3, 1), (4, 3)]


def test_a_view_is_refused(db, file):
    db.sql("CREATE VIEW items AS SELECT 1 AS id")
    with pytest.raises(importer.UsageError, match="is a view"):
        importer.run(file("id", "1"))


def test_tables_that_cannot_keep_the_promises_are_refused(mariadb, postgres, file):
    mariadb.sql("CREATE TABLE items (id INT PRIMARY KEY) ENGINE = MyISAM")
    postgres.sql("CREATE TABLE items (id int PRIMARY KEY)", "CREATE TABLE old () INHERITS (items)")
    for db, why in ((mariadb, "ENGINE = InnoDB"), (postgres, "inherit")):
        with pytest.raises(importer.UsageError, match=why):
            importer.run(file("id", "1"), database=db.url)


def test_an_update_does_not_blank_other_tables(db, file):
    db.sql(
        "CREATE TABLE items (id INTEGER NOT NULL UNIQUE, ean INTEGER UNIQUE)",
        "CREATE TABLE labels (ean INTEGER, FOREIGN KEY (ean) REFERENCES items"
        " (ean) ON UPDATE SET NULL)",
    )
    with pytest.raises(importer.UsageError, match="would blank"):
        importer.run(file("id,ean", "1,2"), key="id")


def test_generated_ids_go_on_above_the_given_ones(db, file):
    db.sql(f"CREATE TABLE items (id {db.serial}, qty INTEGER)")
    importer.run(file("id,qty", "1,1", "40,2"), key="id")
    db.sql("INSERT INTO items (qty) VALUES (3)")
    assert db.rows("items")[-1] == (41, 3)


@pytest.mark.parametrize(
    ("declared", "stored", "typed"),
    [
        ("DATETIME", "'2024-01-{:02}T10:00:00Z'", "2024-01-{:02} 10:00:00"),
        ("DATETIME", "'2024-01-{:02} 10:00:00.500'", "2024-01-{:02} 10:00:00.5"),
        (
            "UUID",
            "'A0EEBC999C0B4EF8BB6D6BB9BD380A{:02}'",
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a{:02}",
        ),
        ("", "{}", "{}"),
    ],
)
def test_sqlite_keys_in_the_applications_own_spelling(sqlite, file, declared, stored, typed):
    values = ", ".join(f"({stored.format(n)}, {n}.25)" for n in range(1, 29))
    sqlite.sql(
        f"CREATE TABLE items (k {declared} PRIMARY KEY, v)", f"INSERT INTO items VALUES {values}"
    )
    before = sqlite.rows("items")
    one = importer.run(file("k,v", f"{typed.format(1)},7"))
    assert one.rows.updated == 1
    most = importer.run(
        file("k,v", *(f"{typed.format(n)},{n}.25" for n in range(2, 28))), mode="sync"
    )
    assert (most.rows.unchanged, most.rows.deleted) == (26, 2)
    with importer.Client() as client:
        client.undo(most.run)
        client.undo(one.run)
    assert sqlite.rows("items") == before


def test_sqlite_keeps_its_journal_mode_and_never_replaces(sqlite, file):
    sqlite.sql("PRAGMA journal_mode = WAL")
    sqlite.sql(
        "CREATE TABLE items (sku TEXT PRIMARY KEY, ean INT UNIQUE ON CONFLICT"
        " REPLACE, f REAL) WITHOUT ROWID"
    )
    assert importer.run(file("sku,ean,f", "a,1,1e3", "b,1,0.1"), key="sku").rows.rejected == 1
    assert sqlite.rows("items") == [("a", 1, Decimal(1000))]
    assert sqlite.sql("PRAGMA journal_mode") == [("wal",)]


def test_mysqls_corners(mariadb, file):
    mariadb.sql(
        "CREATE TABLE items (sku VARCHAR(9), f FLOAT, weight VARCHAR(9), value VARCHAR(30) UNIQUE,"
        " c CHAR(2), s SET('a', 'b'), net DECIMAL(8,2), gross DECIMAL(8,2) AS (net * 1.19) STORED,"
        " at DATETIME ON UPDATE CURRENT_TIMESTAMP, PRIMARY KEY (sku, f)) COLLATE utf8mb4_unicode_ci"
    )
    header, options = "sku,f,weight,value,c,s,net,at", {"database": mariadb.url, "key": "sku,f"}
    lines = [
        "A,0.1,1,timed out,x,a,1.00,",
        'A\xa0,0.1,2,timed out,x,"b,a",9.99,2020-01-01 00:00:00',
    ]
    path = file(header, *lines, "B,1,,timed out,,,,", "C,1,,,,3,,")
    assert importer.run(path, **options).rows.rejected == 2
    assert importer.run(path, **options).rows.updated == 0
    assert mariadb.rows("items", "weight, s, gross") == [("2", "a,b", Decimal("11.89"))]
    importer.run(file(header, "A,0.1,3,,,,,1999-01-01 00:00:00"), update="weight", **options)
    assert mariadb.rows("items", "weight, at > '2020-01-01'") == [("3", True)]
    with pytest.raises(importer.UsageError, match="Lengthen it"):
        importer.run(file("sku,f,value", f"D,1,{'x' * 40}"), evolve=True, **options)


def test_mysql_sees_a_cascade_into_another_database(mariadb, file):
    home = mariadb.url.rpartition("/")[2]
    importer.run(file("id", *"12345"), database=mariadb.url)
    mariadb.sql(
        f"CREATE DATABASE {home}_too",
        f"CREATE TABLE {home}_too.notes (id BIGINT, FOREIGN KEY (id) REFERENCES"
        f" {home}.items (id) ON DELETE CASCADE)",
        f"INSERT INTO {home}_too.notes VALUES (5)",
    )
    with pytest.raises(importer.InputError, match="notes"):
        importer.run(file("id", *"1234"), database=mariadb.url, mode="sync")


def test_mysqls_floats_are_exported_whole_or_not_at_all(mariadb, tmp_path):
    mariadb.sql("CREATE TABLE f (x FLOAT, z INT(5) ZEROFILL)", "INSERT INTO f VALUES (1234567, 42)")
    importer.export("f", "f.csv", database=mariadb.url)
    assert (tmp_path / "f.csv").read_text() == "x,z\n1234567.0,42\n"
    with pytest.raises(importer.UsageError, match="six digits"):
        importer.export("f.csv", query="SELECT x FROM f", database=mariadb.url)
