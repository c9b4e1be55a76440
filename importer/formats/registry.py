"""The formats by name. A file has the first that it matches, and CSV matches any."""

from importer.formats.protocol import Format

_TEXT = ("encoding", "skip_rows")
_DELIMITED = ("delimiter", "quote", "escape", "no_header", *_TEXT)
_JSON = rb'(\xef\xbb\xbf)?\s*(\{\s*("(?:[^"\\]|\\.)*"\s*:|\})|\[\s*\{)'

FORMATS = {
    "parquet": Format("parquet", signature=rb"PAR1\x15"),
    "xlsx": Format("xlsx", ("sheet", "skip_rows", "no_header"), rb"PK\x03\x04", copied=True),
    "jsonl": Format("jsonl", _TEXT, _JSON, endings="jsonl|ndjson", copied=True, json=True),
    "csv": Format("csv", _DELIMITED, signature=b""),
    "tsv": Format("csv", _DELIMITED),
}
