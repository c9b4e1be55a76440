"""Parses the allowed part of SQL. polars' own parser shows no tree to check or to type."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple, NoReturn

from importer.columns.datetimes import is_format
from importer.columns.types import parse_type
from importer.errors import UsageError, nearest
from importer.load.transform.expressions.functions import (
    ALIASES,
    ARGUMENT_COUNTS,
    DATE_PARTS,
    PATTERN_OPERATORS,
)
from importer.schema import ColumnType, Kind

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|('(?:[^']|'')*'|"(?:[^"]|"")+"|`[^`]+`"""
    r"|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?(?!\w)|[\w\u0300-\u1dff]+"
    r"|<=>|!?~\*?|[<>!=]=|<>|\|\||::|//|\S)",
    re.DOTALL,
)
_NOT, _COMPARE, _SUM, _SIGN = 3, 5, 6, 8
_PRECEDENCE = {
    "or": 1,
    "and": 2,
    "is": 4,
    **dict.fromkeys(("=", "<>", "<=>", "<", "<=", ">", ">="), _COMPARE),
    **dict.fromkeys(("not", "in", "between", *PATTERN_OPERATORS), _COMPARE),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%", "||"), 7),
    "::": 9,
}
_CLOCKS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
_TYPE_NAMES = {"smallint": "integer", "int4": "integer", "int8": "integer", "float8": "float"}


class Node(NamedTuple):
    op: str
    """An operator, a function, `column`, `literal`, `interval` or `cast`."""
    args: tuple["Node", ...] = ()
    text: str = ""
    """A column's name, a literal's value, or a cast's date format."""
    type: ColumnType | None = None
    """None for NULL, and for what has not been typed yet."""

    @property
    def kind(self) -> Kind | None:
        return self.type.kind if self.type else None

    @property
    def constant(self) -> bool:
        return not any(node.op in ("column", "written") for node in self.walk())

    def walk(self) -> Iterator["Node"]:
        yield self
        for arg in self.args:
            yield from arg.walk()


NULL = Node("literal")


def literal(text: str, kind: Kind) -> Node:
    return Node("literal", text=text, type=ColumnType(kind))


def parse(sql: str) -> Node:
    parser = _Parser(sql)
    tree = parser.expression()
    if parser.tokens:
        parser.fail()
    return tree


class _Parser:
    """Reduces the many spellings to few operations: BETWEEN to AND, NULLIF to CASE, and so on."""

    def __init__(self, sql: str) -> None:
        self.tokens: list[str] = [token for token in _TOKEN.findall(sql) if token][::-1]

    def peek(self) -> str:
        return self.tokens[-1].lower() if self.tokens else ""

    def fail(self) -> NoReturn:
        if not self.tokens:
            raise UsageError("the expression ends too soon")
        raise UsageError(f"{self.tokens[-1]} is not allowed at this point of an expression")

    def accept(self, *words: str) -> str:
        return self.tokens.pop().lower() if self.peek() in words else ""

    def expect(self, *words: str) -> str:
        return self.accept(*words) or self.fail()

    def expression(self, above: int = 0) -> Node:
        left = self.operand()
        while _PRECEDENCE.get(op := ALIASES.get(self.peek(), self.peek()), 0) > above:
            self.tokens.pop()
            left = self.operation(op, left)
        return left

    def operation(self, op: str, left: Node) -> Node:
        match op:
            case "::":
                return Node("cast", (left,), type=self.type())
            case "not":
                op = self.expect("in", "between", *PATTERN_OPERATORS)
                return Node("not", (self.operation(op, left),))
            case "<>":
                return Node("not", (self.operation("=", left),))
            case "in":
                self.expect("(")
                return Node("in", (left, *self.arguments()))
            case "between":
                low = Node(">=", (left, self.expression(_COMPARE)))
                self.expect("and")
                return Node("and", (low, Node("<=", (left, self.expression(_COMPARE)))))
            case "is":
                negated = bool(self.accept("not"))
                word = self.expect("null", "true", "false", "distinct")
                if word == "distinct":
                    self.expect("from")
                    test, negated = Node("<=>", (left, self.expression(_COMPARE))), not negated
                elif word == "null":
                    test = Node("is null", (left,))
                else:
                    test = Node("<=>", (left, literal(word, "boolean")))
                return Node("not", (test,)) if negated else test
        return Node(op, (left, self.expression(_PRECEDENCE[op])))

    def operand(self) -> Node:
        word = self.peek()
        if self.accept("("):
            return self.closed(self.expression())
        if self.accept("not"):
            return Node("not", (self.expression(_NOT),))
        if self.accept("-", "+"):
            value = self.expression(_SIGN)
            if value.op == "literal" and value.kind == "integer" and value.text[0] not in "-0":
                return value._replace(text=(word + value.text).lstrip("+"))
            return Node(word, (literal("0", "integer"), value))
        if self.accept("null"):
            return NULL
        if self.accept("true", "false"):
            return literal(word, "boolean")
        if self.accept("case"):
            return self.case()
        if word.startswith("'"):
            return literal(self.quoted(), "text")
        if word.startswith(('"', "`")):
            return Node("column", text=self.quoted())
        if re.fullmatch(r"[0-9]+", word):
            return literal(self.tokens.pop().lstrip("0") or "0", "integer")
        if re.fullmatch(r"\.?[0-9][0-9.]*(e[+-]?[0-9]+)?", word):
            number = format(Decimal(self.tokens.pop()), "f")
            return literal(number, "decimal" if "." in number else "integer")
        if word in _CLOCKS:
            raise UsageError(f"{word} changes during a run, so it is not allowed; see `touch`")
        if word == "select" or not re.match(r"\w", word):
            self.fail()
        name = self.tokens.pop()
        if self.accept("("):
            return self.call(word)
        if word == "interval" and self.peek().startswith("'"):
            units = ("year", "month", "week", "day", "hour", "minute", "second")
            return Node("interval", text=f"{self.quoted()} {self.accept(*units)}".strip())
        if word in ("date", "time", "timestamp", "timestamptz") and self.peek().startswith("'"):
            return Node("cast", (literal(self.quoted(), "text"),), type=parse_type(word))
        return Node("column", text=name)

    def quoted(self) -> str:
        token = self.peek()
        if len(token) < 2 or token[0] not in "'\"`":
            self.fail()
        return self.tokens.pop()[1:-1].replace(token[0] * 2, token[0])

    def closed(self, node: Node) -> Node:
        self.expect(")")
        return node

    def arguments(self, *separators: str) -> list[Node]:
        args = [self.expression()]
        while self.accept(",", *separators):
            args.append(self.expression())
        self.expect(")")
        return args

    def type(self) -> ColumnType:
        if not self.tokens:
            self.fail()
        word = self.tokens.pop().lower()
        self.accept("precision")
        spelling = _TYPE_NAMES.get(word, word)
        if self.accept("("):
            spelling += f"({','.join(size.text for size in self.arguments())})"
        return parse_type(spelling)

    def case(self) -> Node:
        subject = None if self.peek() == "when" else self.expression()
        args: list[Node] = []
        while self.accept("when") or (not args and self.fail()):
            test = self.expression()
            self.expect("then")
            args += [Node("=", (subject, test)) if subject else test, self.expression()]
        args.append(self.expression() if self.accept("else") else NULL)
        self.expect("end")
        return Node("case", tuple(args))

    def call(self, name: str) -> Node:
        if name in ("cast", "try_cast"):
            value = self.expression()
            self.expect("as")
            return self.closed(Node(name, (value,), type=self.type()))
        if name == "extract":
            part = self.expect(*DATE_PARTS.split())
            self.expect("from")
            return self.closed(Node(part, (self.expression(),)))
        if name == "position":
            needle = self.expression(_COMPARE)
            self.expect("in")
            return self.closed(Node("strpos", (self.expression(), needle)))
        if name == "trim":
            return self.trim()
        op = ALIASES.get(name, name)
        if op not in ARGUMENT_COUNTS:
            raise UsageError(
                f"{name}() is not among the allowed functions. An expression sees one row, so it"
                f" cannot aggregate, and it must give the same result each time."
                f"{nearest(name, ARGUMENT_COUNTS)}"
            )
        keywords = ("from", "for") if op in ("substr", "substring") else ()
        args = [] if self.accept(")") else self.arguments(*keywords)
        if not re.fullmatch(ARGUMENT_COUNTS[op], "x" * len(args)):
            raise UsageError(f"{name}() does not take {len(args)} arguments")
        return _reduced(op, args)

    def trim(self) -> Node:
        side = self.accept("both", "leading", "trailing")
        args = [] if self.accept("from") else [self.expression()]
        if not args or self.accept("from"):
            args.insert(0, self.expression())
        left = Node("ltrim", tuple(args))
        right = Node("rtrim", (args[0] if side == "trailing" else left, *args[1:]))
        return self.closed(left if side == "leading" else right)


def _reduced(op: str, args: list[Node]) -> Node:
    match op, args:
        case "nullif", [value, _]:
            return Node("case", (Node("=", tuple(args)), NULL, value))
        case "date", [value]:
            return Node("cast", (value,), type=parse_type("date"))
        case "date" | "strptime", [value, Node("literal", text=form)] if is_format(form):
            return Node("cast", (value,), form, parse_type("date" if op == "date" else "timestamp"))
        case "date" | "strptime", _:
            raise UsageError(f"{op}() needs a format with a year, a month and a day: '%d/%m/%Y'")
        case "date_part", [Node("literal", text=part), value] if part.lower() in DATE_PARTS.split():
            return Node(part.lower(), (value,))
        case "date_part", _:
            raise UsageError(f"date_part() takes one of {DATE_PARTS.replace(' ', ', ')}")
        case "round" | "trunc", [value, places]:
            if places.op != "literal" or places.kind != "integer" or not 0 <= int(places.text) < 37:
                raise UsageError(f"{op}() needs a fixed number of places, as in {op}(price, 2)")
            return Node(op, (value,), places.text)
    return Node(op, tuple(args))
