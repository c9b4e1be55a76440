"""The file's columns by the names that rules know them by, after `ignore`, `from` and `rename`."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from importer.columns import match
from importer.columns.names import assign, new_names
from importer.errors import InputError, UsageError, nearest
from importer.formats import Layout
from importer.settings.columns import Rule
from importer.settings.options import Options, names


def position_of(name: str, header: Sequence[str]) -> int | None:
    for spellings in (header, new_names(header)):
        if (found := match(name, spellings)) is not None:
            return spellings.index(found)
    return None


def _ignored(
    options: Options, rules: Mapping[str, Rule], header: Sequence[str], rename: Mapping[str, str]
) -> set[int]:
    """The positions that `ignore` names. Another header may take an ignored one's name."""
    ignored = set()
    for name in names(options.ignore):
        position = position_of(name, header)
        own = [name] if position is None else [header[position], new_names(header)[position]]
        replaced = position is not None and any(match(new, own) for new in rename.values())
        needed = dict.fromkeys(rename, "a column that is renamed")
        needed |= {rule.from_: "a column with rules" for rule in rules.values() if rule.from_}
        if not replaced:
            needed |= dict.fromkeys(rename.values(), "a column that is renamed")
            needed |= dict.fromkeys(rules, "a column with rules")
            needed |= dict.fromkeys(names(options.key), "part of the key")
        for other, what in reversed(needed.items()):
            if match(other, own):
                raise UsageError(f"ignore names {name!r}, which is {what}. Remove one of the two.")
        if position is not None:
            ignored.add(position)
    return ignored


class Headers:
    def __init__(
        self,
        layout: Layout,
        options: Options,
        rules: Mapping[str, Rule],
        known: Sequence[str],
        read: Collection[str],
        dropped: Collection[int],
    ) -> None:
        """`known` are the table's columns, and `read` the names in expressions."""
        header, self._rules = layout.header, rules
        rename = {rule.from_: name for name, rule in rules.items() if rule.from_} | options.rename
        ignored = _ignored(options, rules, header, rename)
        still_read = {position_of(n, header) for n in read if not match(n, rename.values())}
        self.unread = (ignored - still_read) | set(dropped)
        """The positions that the run does not look at."""
        fields = (
            replace(field, header=f"(ignored column {n + 1})") if n in self.unread else field
            for n, field in enumerate(layout.fields)
        )
        self.layout = replace(layout, fields=tuple(fields))
        """With the unread columns out of the way of any other's name."""
        self.header = self.layout.header
        self._shown = [one for n, one in enumerate(header) if n not in self.unread]
        # Where a column has a default, the file may lack the header that it comes from.
        optional = {rule.from_ for rule in rules.values() if rule.default is not None}
        self.rename = {
            old: new
            for old, new in rename.items()
            if old not in optional or position_of(old, self.header) is not None
        }
        renamed = [rename.get(match(one, rename) or "\0", one) for one in self.header]
        self._spelt = new_names(renamed)
        pairs = zip(assign(renamed, known), self._spelt, strict=True)
        self.names = [old or new for old, new in pairs]
        self.ignored = {self.names[position] for position in ignored}
        self._taken = {
            one: name
            for one, new, name in zip(self.header, renamed, self.names, strict=True)
            if one != new or name in known or match(name, rules)
        }

    def get(self, name: str) -> str | None:
        """The column of the file that a name means."""
        if name in self.names:
            return name
        found = match(name, self._spelt)
        return None if found is None else self.names[self._spelt.index(found)]

    def source_of(self, name: str) -> str:
        """The column that a rule applies to."""
        free = [one for one in self._shown if one not in self._taken]
        wanted = self._rules[name].from_ or name
        return self.get(name) or self._lacking(f"columns.{name}", wanted, free)

    def read_by(self, origin: str, name: str) -> str:
        """The column that an expression names."""
        usable = [one for n, one in enumerate(self.names) if n not in self.unread]
        return self.get(name) or self._lacking(origin, name, usable)

    def _lacking(self, origin: str, wanted: str, choices: Sequence[str]) -> str:
        if header := match(wanted, self._taken):
            owner = self._taken[header]
            raise InputError(
                f"{origin} needs {wanted!r}, but the header {header!r} is loaded as {owner}."
                f" A header fills one column; an expression reads this one as {owner}."
            )
        raise InputError(
            f"{origin} needs {wanted!r}, which the file lacks."
            + (nearest(wanted, choices) or f" Its headers are {', '.join(self._shown)}.")
        )
