"""Gives each node a type, and makes every conversion an explicit node."""

import re
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from importer.columns import Column, Use, canonical
from importer.errors import UsageError
from importer.load.transform.expressions import functions
from importer.load.transform.expressions.syntax import Node
from importer.schema import ColumnType, Kind

NUMBERS: tuple[Kind, ...] = ("integer", "decimal", "float")
DATES: tuple[Kind, ...] = ("date", "timestamp", "timestamptz")
_USES: dict[Kind, Use] = {
    **dict.fromkeys(NUMBERS, "number"),
    **dict.fromkeys(DATES, "date"),
    "boolean": "boolean",
}
_WHOLE_DAYS = r"(?i)(\s*\d+\s*(y|years?|mo|mon|months?|quarters?|w|weeks?|d|days?),?)+"


def operand_kind(type: ColumnType) -> Kind:
    """UUIDs, JSON and the like are text to an expression."""
    return type.kind if type.kind in (*_USES, "time") else "text"


def _family(kind: Kind) -> tuple[Kind, ...]:
    """The kinds that compare with this one, from the narrowest."""
    return NUMBERS if kind in NUMBERS else DATES if kind in DATES else (kind,)


def _typed(node: Node, kind: Kind | None, args: Sequence[Node] | None = None) -> Node:
    args = node.args if args is None else args
    return node._replace(type=ColumnType(kind) if kind else None, args=tuple(args))


def _is_result(node: Node, position: int) -> bool:
    return node.op == "coalesce" or position % 2 == 1 or position == len(node.args) - 1


def results(node: Node) -> Iterator[Node]:
    """The values that a node may give as they are, through any CASE and coalesce()."""
    if node.op not in functions.CHOICES:
        yield node
        return
    for position, arg in enumerate(node.args):
        if _is_result(node, position):
            yield from results(arg)


def _is_string(node: Node) -> bool:
    return node.op == "literal" and node.kind == "text"


def _reads_as(node: Node, kind: Kind) -> bool:
    """Whether it is a string that can only mean one value of that kind."""
    if not _is_string(node) or kind == "text":
        return False
    if kind in NUMBERS:
        return bool(re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", node.text))
    if kind == "boolean":
        return node.text in ("true", "false")
    return canonical(pl.Series([node.text]), ColumnType(_family(kind)[-1]))[0] is not None


class TypeChecker:
    """A column that `columns` lacks has no type yet, and only its `uses` are gathered.

    What depends on a column's type goes to `problems`, as later rows may change that type.
    """

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.columns = columns
        self.uses: list[tuple[str, Use]] = []
        self.stored_as: list[tuple[str, Use]] = []
        """Uses that only pass a value on, to a column of that type."""
        self.problems: list[str] = []

    def check(self, node: Node, wanted: Kind | None) -> Node:
        """The typed tree, whose result is of the `wanted` kind's family."""
        node = self._bind(node, wanted)
        if wanted is None:
            return self._unify([node])[0]
        if use := _USES.get(wanted):
            self.stored_as += [(one.text, use) for one in self._untyped([node])]
        node = self._convert(node, self._widest([node], wanted))
        return self._convert(node, wanted) if wanted == "timestamp" else node

    def _bind(self, node: Node, wanted: Kind | None = None) -> Node:
        """Type all but the results of CASE and coalesce(), which depend on where they go."""
        op = node.op
        if op == "column":
            column = self.columns.get(node.text)
            known = column and column.content != "empty"
            return _typed(node, operand_kind(column.type) if column and known else None)
        if op == "literal":
            return node
        if op == "interval":
            raise UsageError("an interval can only be added to a date, or taken from one")
        if op in ("+", "-") and node.args[1].op == "interval":
            moment = self._require(node.args[0], "date")
            if not re.fullmatch(_WHOLE_DAYS, node.args[1].text):
                moment = self._convert(moment, self._widest([moment], "timestamp"))
            return _typed(node, moment.kind, (moment, node.args[1]))
        if op in functions.CHOICES:
            args = [
                self._bind(arg, wanted) if _is_result(node, n) else self._require(arg, "boolean")
                for n, arg in enumerate(node.args)
            ]
            return _typed(node, None, args)
        if op in ("and", "or", "not"):
            return _typed(node, "boolean", [self._require(arg, "boolean") for arg in node.args])
        if op in (*functions.ARITHMETIC, *functions.ROUNDING):
            return self._arithmetic(node)
        if op in functions.FUNCTIONS:
            return self._call(node)
        args = [self._bind(arg, wanted if op in functions.EXTREMES else None) for arg in node.args]
        if op in ("cast", "try_cast"):
            return self._cast(node, args[0])
        if op == "is null":
            return _typed(node, "boolean", self._unify(args))
        if op in functions.EXTREMES:
            args = self._compared(args, ordered=True, wanted=wanted)
            return _typed(node, args[0].kind, args)
        return _typed(node, "boolean", self._compared(args, op not in ("=", "<=>", "in")))

    def _arithmetic(self, node: Node) -> Node:
        args = [self._require(arg, "integer") for arg in node.args]
        kind = self._widest(args, "decimal" if node.op == "/" else "integer")
        return _typed(node, kind, [self._convert(arg, kind) for arg in args])

    def _call(self, node: Node) -> Node:
        function, args = functions.FUNCTIONS[node.op], []
        letters = function.takes.replace("?", "").replace("*", "t" * len(node.args))
        for letter, arg in zip(letters, node.args, strict=False):
            if letter == "t":
                args.append(self._convert(self._bind(arg), "text"))
            elif letter == "d":
                args.append(self._require(arg, "date"))
            else:
                kind: Kind = "float" if letter == "f" else "integer"
                args.append(self._convert(self._require(arg, kind), kind))
        return _typed(node, function.gives, args)

    def _cast(self, node: Node, value: Node) -> Node:
        assert node.type
        if node.text or operand_kind(node.type) == "text":
            return node._replace(args=(self._convert(value, "text"),))
        (value,) = self._unify([value])
        self._refuse_doubt([value], "ambiguous")
        if value.kind in DATES and node.kind not in (*DATES, "time"):
            self.problems.append(f"a {value.kind} cannot be cast to {node.kind}")
        return node._replace(args=(value,))

    def _require(self, node: Node, kind: Kind) -> Node:
        """An operand that must be of this kind's family, and keeps its own kind within it."""
        node = self._bind(node, kind)
        self.uses += [(one.text, _USES[kind]) for one in self._untyped([node])]
        for one in results(node):
            if one.kind and one.kind not in _family(kind) and not _reads_as(one, kind):
                self.problems.append(
                    f"{self._describe(one)}, where a {_USES[kind]} is needed."
                    " Give its column a `type`, or use cast()"
                )
        return self._convert(node, self._widest([node], _family(kind)[0]))

    def _untyped(self, nodes: Sequence[Node]) -> list[Node]:
        values = [one for node in nodes for one in results(node)]
        return [one for one in values if one.op == "column" and one.text not in self.columns]

    def _widest(self, nodes: Sequence[Node], kind: Kind) -> Kind:
        """The first kind, from this one on, that holds all the nodes' values."""
        family, kinds = _family(kind), {kind}
        for one in (one for node in nodes for one in results(node)):
            if one.kind in family:
                kinds.add(one.kind)
            elif kind in NUMBERS and (one.kind or one.op == "column"):
                kinds.add("decimal")
            elif kind in DATES and _is_string(one) and ":" in one.text:
                kinds.add("timestamp")
        zones = {one.kind for node in nodes for one in results(node) if not one.constant}
        if {"timestamp", "timestamptz"} <= zones:
            self.problems.append("it mixes times with and without a zone. Give both one `type`")
        return max(kinds, key=family.index)

    def _shared(self, nodes: Sequence[Node]) -> Kind | None:
        """The kind that all the values have, or else text. None if none has a kind."""
        typed = [one for node in nodes for one in results(node) if one.kind]
        kind = next((one.kind for one in typed if one.kind != "text"), None)
        if kind and all(one.kind in _family(kind) or _reads_as(one, kind) for one in typed):
            return self._widest(nodes, kind)
        return "text" if typed else None

    def _unify(self, nodes: Sequence[Node]) -> list[Node]:
        """Values that are passed on: as text where their types differ, which loses nothing."""
        self.uses += [(one.text, "any") for one in self._untyped(nodes)]
        kind = self._shared(nodes)
        if kind is None and self._untyped(nodes):
            return list(nodes)
        return [self._convert(node, kind or "text") for node in nodes]

    def _compared(self, nodes: list[Node], ordered: bool, wanted: Kind | None = None) -> list[Node]:
        values = [one for node in nodes for one in results(node)]
        kind, strings = self._shared(nodes), [one for one in values if _is_string(one)]
        valuelike = [s for s in strings if _reads_as(s, "decimal") or _reads_as(s, "date")]
        if kind is None and wanted in _USES:
            kind = self._widest(nodes, wanted)
        if untyped := self._untyped(nodes):
            use = _USES.get(kind or "text", "any")
            if not ordered and strings and not valuelike:
                use = "text"
            self.uses += [(one.text, use) for one in untyped]
            return nodes if kind is None else [self._convert(node, kind) for node in nodes]
        if kind in NUMBERS and not ordered:
            for one in (one for one in strings if "." in one.text):
                self.problems.append(
                    f"it compares a number with the text '{one.text}'. Leave the quotes out, or"
                    " give the column `type: text`"
                )
        if kind == "text":
            typed = [one for one in values if one.kind not in (None, "text")]
            # A test for a word is a test of the text as written, whatever the column holds.
            for_word = not ordered and strings and not valuelike
            if ordered:
                self._refuse_doubt(values, "ambiguous", "mixed", "codes", within=True)
            elif not for_word and not (strings and all(s.text.isdigit() for s in valuelike)):
                self._refuse_doubt(values, "ambiguous", "mixed")
            if typed and (ordered or any(one.op != "column" for one in typed)):
                other = next(
                    one
                    for one in values
                    if one.kind not in (None, *_family(typed[0].kind or "text"))
                )
                self.problems.append(
                    f"{self._describe(typed[0])}, but {self._describe(other)}."
                    " Give the columns one `type`, or use cast()"
                )
            elif wanted in _USES:
                self.problems.append(
                    f"{self._describe(values[0])}, so it would be compared as text. Use cast()"
                )
        return [self._convert(node, kind or "text") for node in nodes]

    def _refuse_doubt(self, nodes: Sequence[Node], *contents: str, within: bool = False) -> None:
        """Refuse text columns that hold such content, and numbers `within` text functions."""
        for node in nodes:
            for one in _text_sources(node) if within else [node]:
                column = self.columns.get(one.text) if one.op in ("column", "written") else None
                if column and column.content in contents:
                    why = column.doubt
                elif column and one.op == "written":
                    why = "a text function is applied to it"
                else:
                    continue
                self.problems.append(
                    f"{column.name} would be read as text, as {why}. Name its type, as in"
                    f" `type: {{{column.name}: decimal}}` (or date, time or text), or use cast()"
                )

    def _describe(self, node: Node) -> str:
        if node.op == "column" and (doubt := self.columns[node.text].doubt):
            return f"{node.text} is text ({doubt})"
        name = {"column": node.text, "literal": repr(node.text)}.get(node.op, f"the {node.op}")
        return f"{name} is {node.kind}"

    def _convert(self, node: Node, kind: Kind) -> Node:
        if node.op in functions.CHOICES:
            args = [
                self._convert(arg, kind) if _is_result(node, n) else arg
                for n, arg in enumerate(node.args)
            ]
            return _typed(node, kind, args)
        if node.op == "column" and node.text not in self.columns:
            self.uses += [(node.text, "text")] * (kind == "text")
            return _typed(node, kind)
        if node.op == "column" and node.kind not in _family(kind):
            if kind != "text":
                self._refuse_doubt([node], "ambiguous")
            node = Node("written", text=node.text, type=ColumnType("text"))
        return node if node.kind == kind else Node("convert", (node,), type=ColumnType(kind))


def _text_sources(node: Node) -> Iterator[Node]:
    yield node
    for arg in node.args if node.kind == "text" and node.op != "cast" else ():
        if arg.kind == "text":
            yield from _text_sources(arg)
