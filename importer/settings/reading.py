"""The options that say how a file is read, and how its columns meet a table's."""

from typing import Annotated, Literal

from msgspec import Meta

from importer.settings.values import Section


class FileShape(Section, frozen=True, kw_only=True, omit_defaults=True):
    """Where the cells of one file are. A rejects file has a shape of its own."""

    format: Annotated[
        Literal["csv", "tsv", "parquet", "jsonl", "xlsx"] | None,
        Meta(description="The file's format, where its name does not tell."),
    ] = None
    delimiter: Annotated[
        str | None, Meta(description="The character between cells, or 'tab'.", title="CHAR")
    ] = None
    quote: Annotated[
        str | None,
        Meta(description="The character around a quoted cell, or '' for none.", title="CHAR"),
    ] = None
    escape: Annotated[
        str | None, Meta(description="The character before a quote inside quotes.", title="CHAR")
    ] = None
    encoding: Annotated[
        str, Meta(description="The file's encoding, such as cp1252 or utf-16.", title="NAME")
    ] = "utf-8"
    skip_rows: Annotated[
        int | None, Meta(description="How many lines stand above the header.", title="N")
    ] = None
    no_header: Annotated[bool, Meta(description="The first row is data.")] = False
    sheet: Annotated[str | None, Meta(description="The sheet of an xlsx file.", title="NAME")] = (
        None
    )


class ReadOptions(FileShape, frozen=True, kw_only=True):
    decimal: Annotated[Literal[".", ","] | None, Meta(description="The decimal mark.")] = None
    date_format: Annotated[
        str | None, Meta(description="How dates are written, such as %d/%m/%Y.", title="FORMAT")
    ] = None
    null: Annotated[
        tuple[str, ...], Meta(description="A cell that means NULL; repeatable.", title="TEXT")
    ] = ()
    timezone: Annotated[
        str | None, Meta(description="The zone of times that name none.", title="ZONE")
    ] = None
    type: Annotated[
        dict[str, str], Meta(description="A column's type; repeatable.", title="COL=TYPE")
    ] = {}  # noqa: RUF012
    rename: Annotated[
        dict[str, str], Meta(description="Load a header under another name.", title="OLD=NEW")
    ] = {}  # noqa: RUF012
    evolve: Annotated[
        bool, Meta(description="Add new columns, widen types, and accept a missing column.")
    ] = False
