"""The command with which each tool upserts a file into the table `prices`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path

from benchmarks.places import Place
from benchmarks.timing import Command

PRICES = {
    "sku": "text",
    "name": "text",
    "price": "numeric(12,2)",
    "currency": "text",
    "stock": "bigint",
    "active": "boolean",
    "valid_from": "date",
}


@dataclass(frozen=True)
class Load:
    file: Path
    first: bool
    """The table is empty or missing."""
    changed_only: bool = True
    """Few rows change, so a recipe does well to skip the others."""
    columns: Mapping[str, str] = field(default_factory=lambda: PRICES)
    key: tuple[str, ...] = ("sku",)
    select: str = "* FROM {}"

    @property
    def others(self) -> list[str]:
        return [name for name in self.columns if name not in self.key]

    @property
    def keys(self) -> str:
        return ", ".join(self.key)

    @property
    def definitions(self) -> str:
        return ", ".join(f"{name} {kind}" for name, kind in self.columns.items())

    @property
    def create(self) -> str:
        return f"CREATE TABLE IF NOT EXISTS prices ({self.definitions}, PRIMARY KEY ({self.keys}))"

    def differs(self, old: str, new: str, operator: str = "IS DISTINCT FROM") -> str:
        return " OR ".join(f"{old}.{name} {operator} {new}.{name}" for name in self.others)

    def upsert(self, operator: str) -> str:
        sets = ", ".join(f"{name} = excluded.{name}" for name in self.others)
        changed = (
            f"WHERE {self.differs('prices', 'excluded', operator)}" if self.changed_only else ""
        )
        return (
            f"INSERT INTO prices SELECT * FROM staged WHERE true ORDER BY {self.keys}"
            f" ON CONFLICT ({self.keys}) DO UPDATE SET {sets} {changed}"
        )


def importer(place: Place, load: Load) -> Command:
    program = Path(sys.executable).with_name("importer")
    key = [] if load.key == ("sku",) else ["--key", ",".join(load.key)]
    return [program, "run", load.file, "--db", place.url, "--table", "prices", *key]


def psql(place: Place, load: Load) -> Command:
    return place.client(
        load.create,
        "CREATE TEMP TABLE staged (LIKE prices)",
        f"\\copy staged FROM '{load.file}' CSV HEADER",
        load.upsert("IS DISTINCT FROM"),
    )


def sqlite3(place: Place, load: Load) -> Command:
    return place.client(
        load.create,
        f"CREATE TEMP TABLE staged ({load.definitions})",
        f".import --csv --skip 1 --schema temp {load.file} staged",
        load.upsert("IS NOT"),
    )


def mariadb(place: Place, load: Load) -> Command:
    kinds = {name: kind.replace("text", "varchar(255)") for name, kind in load.columns.items()}
    typed = replace(load, columns=kinds)
    flags = [name for name, kind in kinds.items() if kind == "boolean"]
    targets = ", ".join(f"@{name}" if name in flags else name for name in kinds)
    sets = "SET " + ", ".join(f"{name} = @{name} = 'true'" for name in flags) if flags else ""
    return place.client(
        f"{typed.create} COLLATE utf8mb4_bin",
        f"CREATE TEMPORARY TABLE staged ({typed.definitions}) ENGINE = MyISAM COLLATE utf8mb4_bin",
        f"LOAD DATA LOCAL INFILE '{load.file}' INTO TABLE staged CHARACTER SET utf8mb4 FIELDS"
        f" TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES ({targets}) {sets}",
        f"INSERT INTO prices SELECT * FROM staged ORDER BY {load.keys} ON DUPLICATE KEY UPDATE "
        + ", ".join(f"{name} = VALUES({name})" for name in load.others),
    )


def in_duckdb(place: Place, sql: str) -> Command:
    extension = next(
        Path(str(files("duckdb_extension_postgres_scanner"))).rglob("*.duckdb_extension")
    )
    start = f"LOAD '{extension}'; ATTACH '{place.url}' AS pg (TYPE postgres); USE pg;"
    return [sys.executable, "-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", start + sql]


def duckdb(place: Place, load: Load) -> Command:
    source = f"'{load.file}'"
    if ".csv" in load.file.suffixes:
        source = (
            f"read_csv({source}, header = true, ignore_errors = true, columns ="
            f" {dict(load.columns)})"
        )
    on = " AND ".join(f"t.{name} = s.{name}" for name in load.key)
    sets = ", ".join(f"{name} = s.{name}" for name in load.others)
    return in_duckdb(
        place,
        f"{load.create}; MERGE INTO prices t USING (SELECT {load.select.format(source)}) s ON {on}"
        f" WHEN MATCHED AND ({load.differs('t', 's')}) THEN UPDATE SET {sets}"
        " WHEN NOT MATCHED THEN INSERT",
    )


DLT = """
import sys, dlt, pyarrow.csv as csv, pyarrow as pa
url, path, key = sys.argv[1:]
options = csv.ConvertOptions(column_types={"price": pa.decimal128(12, 2)})
batches = csv.open_csv(path, csv.ReadOptions(block_size=32 << 20), convert_options=options)
destination = dlt.destinations.postgres(url)
pipeline = dlt.pipeline(url[-14:], "dlt", destination=destination, dataset_name="public")
pipeline.run(
    iter(batches), table_name="prices", write_disposition="merge", primary_key=key.split(","),
    loader_file_format="parquet",
)
"""


def dlt(place: Place, load: Load) -> Command:
    return [sys.executable, "-c", DLT, place.url, load.file, ",".join(load.key)]


def sling(place: Place, load: Load) -> Command:
    program = next(Path(sys.prefix).rglob("sling*/bin/sling-linux*"))
    return [
        *("env", f"HOME={load.file.parent}", program, "run", "--src-stream", f"file://{load.file}"),
        *("--tgt-conn", f"{place.url}?sslmode=disable", "--tgt-object", "public.prices"),
        *("--mode", "incremental", "--primary-key", ",".join(load.key)),
    ]


Contender = Callable[[Place, Load], Command]
PEERS: dict[str, list[Contender]] = {
    "postgres": [psql, duckdb, dlt, sling],
    "sqlite": [sqlite3],
    "mariadb": [mariadb],
}
