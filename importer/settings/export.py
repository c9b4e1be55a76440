"""What an export reads, and where it writes."""

from typing import Annotated, Literal

from msgspec import Meta

from importer.errors import UsageError
from importer.settings.values import Duration, Section

Format = Literal["csv", "tsv", "parquet", "jsonl", "xlsx"]
ENDINGS: dict[str, Format] = {
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "pq": "parquet",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "xlsx": "xlsx",
}
DELIMITERS: dict[Format, str] = {"csv": ",", "tsv": "\t"}
STDOUT = "-"
STDOUT_NAMES = (STDOUT, "/dev/stdout")
LONGEST_LINK = Duration("7d")


class ExportOptions(Section, frozen=True, kw_only=True):
    """What to export. Each is a flag, a key under `export` and a Python argument."""

    query: Annotated[
        str | None, Meta(description="Export this SELECT instead of a table.", title="SQL")
    ] = None
    format: Annotated[
        Format | None, Meta(description="The file's format, where its name does not tell.")
    ] = None
    link_expires: Annotated[
        str, Meta(description="How long the link to an S3 file works. Default: 24h.", title="TIME")
    ] = "24h"
    exact: Annotated[
        bool, Meta(description="In CSV and TSV, write text that looks like a formula as it is.")
    ] = False


class Export(ExportOptions, frozen=True, kw_only=True):
    to: Annotated[str, Meta(min_length=1)]
    table: str | None = None
    database: str | None = None
    """A name or a URL; None for the default one. A run's copy of it holds no password."""

    def __post_init__(self) -> None:
        if bool(self.table) == bool(self.query):
            raise ValueError("An export has either a table or a query")
        if not 1 <= Duration(self.link_expires).amount <= LONGEST_LINK.amount:
            raise ValueError(f"link_expires must be between 1s and {LONGEST_LINK}")
        if "://" in self.to and not self.on_s3:
            raise ValueError("An export goes to a path, to s3://bucket/key or to -")

    @property
    def on_s3(self) -> bool:
        return self.to.startswith("s3://")

    @property
    def gzipped(self) -> bool:
        return self.to.lower().endswith(".gz")

    def chosen_format(self) -> Format:
        ending = self.to.lower().removesuffix(".gz").rpartition(".")[2]
        found = self.format or ("csv" if self.to == STDOUT else ENDINGS.get(ending))
        if not found:
            raise UsageError(
                f"The name {self.to} does not tell its format. End it in .csv, .tsv, .parquet,"
                " .jsonl or .xlsx, or give --format."
            )
        if self.exact and found not in DELIMITERS:
            raise UsageError(
                f"--exact applies only to CSV and TSV: {found} always holds text as it is."
            )
        return found
