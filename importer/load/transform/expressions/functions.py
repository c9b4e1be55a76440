"""The allow-list: functions of one row that always give the same result."""

from typing import NamedTuple

from importer.schema import Kind


class Function(NamedTuple):
    """A function that polars evaluates as it stands."""

    takes: str
    """A letter for each argument: text, integer, float or date. `?` and `*` are as in a regex."""
    gives: Kind
    sql: str = ""
    """Its form, where that is not a plain call."""


def _all(names: str, takes: str, gives: Kind) -> dict[str, Function]:
    return dict.fromkeys(names.split(), Function(takes, gives))


DATE_PARTS = "year isoyear quarter month week day dow isodow doy hour minute second"
PATTERN_OPERATORS = ("like", "ilike", "~", "~*", "!~", "!~*", "regexp", "rlike")
FUNCTIONS = {
    **_all("lower upper initcap reverse normalize", "t", "text"),
    **_all("ltrim rtrim", "tt?", "text"),
    **_all("concat concat_ws", "tt*", "text"),
    **_all("left right repeat", "ti", "text"),
    **_all("lpad rpad", "tit?", "text"),
    **_all("substr substring", "tii?", "text"),
    **_all("replace", "ttt", "text"),
    **_all("regexp_replace", "tttt?", "text"),
    **_all("regexp_extract", "tti?", "text"),
    **_all("regexp_substr", "tt", "text"),
    **_all("split_part", "tti", "text"),
    **_all("strftime", "dt", "text"),
    **_all("length char_length character_length octet_length bit_length", "t", "integer"),
    **_all("strpos", "tt", "integer"),
    **_all("starts_with ends_with", "tt", "boolean"),
    **_all("regexp_like", "ttt?", "boolean"),
    **_all("sqrt cbrt exp ln log2 log10 log1p degrees radians", "f", "float"),
    **_all("sin cos tan cot asin acos atan", "f", "float"),
    **_all("pow power log atan2", "ff", "float"),
    **_all("pi", "", "float"),
    "trim": Function("t", "text"),
    "||": Function("tt", "text", "{} || {}"),
    **{op: Function("tt", "boolean", f"{{}} {op} {{}}") for op in PATTERN_OPERATORS},
    **{part: Function("d", "integer", f"extract({part} from {{}})") for part in DATE_PARTS.split()},
}
ROUNDING = ("round", "trunc", "floor", "ceil")
ARITHMETIC = ("+", "-", "*", "/", "%", "//", "abs", "sign")
COMPARISONS = ("=", "<=>", "in", "<", "<=", ">", ">=")
EXTREMES = ("least", "greatest")
CHOICES = ("case", "coalesce")
"""These give one of their arguments as it is."""

ALIASES = {
    "ifnull": "coalesce",
    "if": "case",
    "mod": "%",
    "div": "//",
    "ceiling": "ceil",
    "truncate": "trunc",
    "==": "=",
    "!=": "<>",
}
ARGUMENT_COUNTS = {
    **{
        name: function.takes.translate(str.maketrans("tifd", "...."))
        for name, function in FUNCTIONS.items()
    },
    **dict.fromkeys(("abs", "sign", "floor", "ceil"), "."),
    **dict.fromkeys(("%", "//", "nullif", "date_part", "strptime"), ".."),
    **dict.fromkeys(("round", "trunc", "date"), "..?"),
    **dict.fromkeys(("coalesce", *EXTREMES), ".+"),
    "case": "...",
}
"""All that can be called, as a pattern with a character for each argument."""
