"""The promise, spelt out: a file's rows applied one by one from the top."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

import importer

HEADER = ("depot", "sku", "qty", "price", "tag")
COLUMNS = ", ".join(HEADER)


@dataclass
class Model:
    """A table of depot, sku, qty, price and tag, with the key (depot, sku)."""

    checked: bool = False
    """The database refuses a negative qty."""
    unique_tag: bool = False
    blind: bool = False
    """The sku's collation ignores case."""
    table: dict = field(default_factory=dict)

    def create(self, db, name):
        check = "CHECK (qty >= 0)" if self.checked else ""
        db.sql(
            f"CREATE TABLE {name} (id {db.serial}, depot INTEGER NOT NULL,"
            f" sku {db.blind if self.blind else db.exact} NOT NULL, qty INTEGER {check},"
            f" price DECIMAL(8, 2), tag {db.exact} {'UNIQUE' if self.unique_tag else ''},"
            " UNIQUE (depot, sku))"
        )

    def key(self, depot, sku):
        return depot, sku.lower() if self.blind else sku

    def rows(self):
        return sorted(self.table.values(), key=lambda row: list(map(str, row[:2])))

    def _refuses(self, key, row):
        clash = row[4] is not None and any(
            o[4] == row[4] for k, o in self.table.items() if k != key
        )
        return (self.checked and (row[2] or 0) < 0) or (self.unique_tag and clash)

    def _valid(self, row, depot):
        return row is not None and depot in (None, row[0])

    def apply(self, lines, update=HEADER[2:], sync=False, depot=None):
        """The counts, and the numbers of the lines that are bad in themselves."""
        before, applied, bad = dict(self.table), Counter(), []
        gone = []
        if sync and any(self._valid(parse(cells), depot) for cells in lines):
            present = {self.key(int(Decimal(cells[0])), cells[1]) for cells in lines if cells[1]}
            gone = [key for key in self.table if key not in present and depot in (None, key[0])]
        for key in gone:  # So that none of them stands in the way of a listed row.
            del self.table[key]
        for number, cells in enumerate(lines, 2):
            if not self._valid(row := parse(cells), depot):
                bad.append(number)
                continue
            key = self.key(*row[:2])
            old = self.table.get(key, row)
            row = tuple(
                new if name in update else was
                for name, new, was in zip(HEADER, row, old, strict=True)
            )
            if not self._refuses(key, row):
                self.table[key] = row
                applied[key] += 1
        counts = Counter(read=len(lines), superseded=applied.total() - len(applied))
        counts["rejected"] = len(lines) - applied.total()
        for key in applied:
            same = before.get(key) == self.table[key]
            counts["unchanged" if same else "updated" if key in before else "inserted"] += 1
        counts["deleted"] = len(gone)
        return counts, bad


@dataclass
class RuledModel(Model):
    """With row rules. Each row also has a `version`, and `gone` once it is soft-deleted.

    A line is the usual cells, a version, and an action: D deletes, and X fails `where`.
    """

    rules: dict = field(default_factory=dict)
    """The options of the run."""

    def create(self, db, name):
        super().create(db, name)
        db.sql(*(f"ALTER TABLE {name} ADD {new}" for new in ("version INTEGER", "gone BOOLEAN")))

    def _filled(self, name, new, old):
        rule = self.rules.get("columns", {}).get(name, {})
        if new is not None or old is None:
            return rule.get("default") if new is None else new
        was = old[HEADER.index(name)]
        return was if rule.get("empty") or was == rule.get("default") else None

    def _remove(self, key):
        if key not in self.table or self.table[key][6]:
            return 0
        row = self.table.pop(key)
        if "soft_delete" in self.rules:
            self.table[key] = (*row[:6], True)
        return 1

    def _one(self, line):
        """What becomes of a line that `where` lets by."""
        *cells, version, action = line
        deleting = action == "D" and "delete_when" in self.rules
        row = parse([*cells[:2], "", "", ""] if deleting else cells)
        if row is None or ("newer" in self.rules and not version):
            return "rejected"
        key, version = self.key(*row[:2]), int(version) if version else None
        old = self.table.get(key)
        if old and self.rules["mode"] == "insert":
            return "skipped"
        if old and "newer" in self.rules and old[5] is not None and version < old[5]:
            return "skipped"
        if deleting:
            return "deleted" if self._remove(key) else "skipped"
        values = (self._filled(name, new, old) for name, new in zip(HEADER, row, strict=True))
        row = (*values, version, False if "soft_delete" in self.rules else None)
        if self._refuses(key, row):
            return "rejected"
        self.table[key] = row
        return "superseded" if old else "inserted"

    def apply(self, lines):
        before, counts, fates = dict(self.table), Counter(read=len(lines)), defaultdict(set)
        wanted = [line for line in lines if line[6] != "X" or "where" not in self.rules]
        keys = [self.key(int(Decimal(line[0])), line[1]) for line in wanted]
        if self.rules["mode"] == "sync":
            counts["deleted"] = sum(map(self._remove, set(before) - set(keys)))
        for key, line in zip(keys, wanted, strict=True):
            counts[fate := self._one(line)] += 1
            counts["skipped"] += fate == "deleted"
            fates[key].add(fate)
        counts["skipped"] += len(lines) - len(wanted)
        for key, found in fates.items():
            stays = key in self.table and not self.table[key][6]
            if "superseded" in found and "inserted" not in found and stays:
                same = before[key] == self.table[key] and "deleted" not in found
                counts.update({"superseded": -1, "unchanged" if same else "updated": 1})
        return counts


def parse(cells):
    depot, sku, qty, price, tag = cells
    if not sku or qty == "lots" or price == "1.005":
        return None
    return (
        int(Decimal(depot)),
        sku,
        int(qty) if qty else None,
        Decimal(price) if price else None,
        tag or None,
    )


def random_lines(rng, count, keys, bad=0.1, cases=False):
    lines = []
    for _ in range(count):
        sku = f"{rng.choice('kK') if cases else 'k'}{rng.randrange(keys)}"
        cells = [
            rng.choice(["1", "1", "2", "2.0"]),
            sku,
            rng.choice(["", "0", "5", "5", "17", "-3"]),
            rng.choice(["", "19.9", "19.90", "19.90", "0.07", "250"]),
            rng.choice(["", "", f"t{rng.randrange(keys * 2)}", 'pipe 5"', "two, words"]),
        ]
        if rng.random() < bad:
            position = rng.choice([1, 2, 3])
            cells[position] = [None, "", "lots", "1.005"][position]
        lines.append(cells)
    return lines


def write(path, lines, header=HEADER):
    rows = (
        ",".join(f'"{cell}"' if "," in cell else cell for cell in cells)
        for cells in [header, *lines]
    )
    path.write_text("\n".join(rows) + "\n")
    return path


def load(path, **options):
    try:
        return importer.run(path, **options)
    except importer.ImporterError as error:
        if str(error) != "Every row was rejected.":
            raise
        return error.summary


def stored(db, table):
    return sorted(db.rows(table, COLUMNS), key=lambda row: list(map(str, row[:2])))
