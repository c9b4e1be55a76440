"""What a workbook says about its sheets: their names, number formats, epoch and shared text."""

import posixpath
import re
from dataclasses import dataclass
from xml.etree import ElementTree

import polars as pl

from importer.errors import InputError
from importer.formats import limits
from importer.formats.xlsx import markup
from importer.formats.xlsx.package import Package

# Built-in formats have only a number. These stand for them, as far as reading goes.
_BUILT_IN = {
    **dict.fromkeys((*range(14, 18), *range(27, 32), 36, *range(50, 59)), "yyyy-mm-dd"),
    **dict.fromkeys((*range(18, 22), *range(32, 36), 45, 47), "hh:mm:ss"),
    **dict.fromkeys((*range(71, 75), 81), "yyyy-mm-dd"),  # Thai, as are all from 71 on.
    **dict.fromkeys((75, 76, 78, 80), "hh:mm:ss"),
    **dict.fromkeys((22, 77), "yyyy-mm-dd hh:mm"),
    **dict.fromkeys((46, 79), "[h]:mm:ss"),
}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?!(?:h+|m+|s+)])[^]]*]')
_THAI = str.maketrans("วดปชนท", "dmyhms")
_ERA_YEAR = re.compile(r"bb|\bg+e+\b|^e+\b(?![+-])")  # Buddhist, Japanese and Taiwanese years.
_STYLE = {"kind": pl.String, "digits": pl.Int64, "hours": pl.Boolean, "days": pl.Boolean}


@dataclass(frozen=True)
class Sheet:
    title: str
    path: str
    visible: bool


class Book:
    def __init__(self, archive: Package, size: int, name: str) -> None:
        limits.check_unpacked(archive.size, size, name)
        self.archive, self.name = archive, name
        stated = self._links("").get("officeDocument", {}).values()
        main = next(filter(archive.__contains__, stated), archive.usual_workbook)
        if main is None:
            raise InputError(f"{name} is not a workbook: it has no xl/workbook.xml.")
        root, links = self._tree(main), self._links(main)
        paths = links.get("worksheet", {})
        self.sheets = [
            Sheet(sheet.attrib["name"], paths[id], sheet.get("state", "visible") == "visible")
            for sheet in root.iterfind("{*}sheets/{*}sheet")
            for key, id in sheet.items()
            if key.endswith("}id") and id in paths
        ]
        if not self.sheets:
            raise InputError(f"{name} is empty: it has no sheet with cells.")
        self.from_1904 = any(
            each.get("date1904") in ("1", "true") for each in root.iterfind("{*}workbookPr")
        )
        self.styles = pl.DataFrame(
            map(_style, self._formats(self._part(links, "styles"))), _STYLE, orient="row"
        )
        """A row for each style, which says how it shows a number."""
        self.texts = self._texts(self._part(links, "sharedStrings"))

    def _check(self, path: str, most: int, what: str) -> None:
        if self.archive.info(path).file_size > most:
            raise InputError(
                f"{self.name} is past the limit of {most // limits.MB} MB on a workbook's {what}, "
                "decompressed. Save it as CSV."
            )

    def _tree(self, path: str) -> ElementTree.Element:
        self._check(path, limits.STYLE_BYTES, "styles and names")
        with self.archive.open(path) as member:
            return ElementTree.parse(member).getroot()

    def _links(self, path: str) -> dict[str, dict[str, str]]:
        """The paths that a part refers to, by kind and id."""
        folder, file = posixpath.split(path)
        listing = posixpath.join(folder, "_rels", f"{file}.rels")
        links: dict[str, dict[str, str]] = {}
        for link in self._tree(listing) if listing in self.archive else ():
            target = posixpath.join(folder, link.attrib["Target"].replace("\\", "/"))
            kind = posixpath.basename(link.attrib["Type"])
            links.setdefault(kind, {})[link.attrib["Id"]] = target
        return links

    def _part(self, links: dict[str, dict[str, str]], kind: str) -> str | None:
        paths = (*links.get(kind, {}).values(), f"xl/{kind}.xml", f"{kind}.xml")
        return next(filter(self.archive.__contains__, paths), None)

    def _formats(self, path: str | None) -> list[str]:
        if path is None:
            return [""]
        root = self._tree(path)
        codes = _BUILT_IN | {
            int(each.attrib["numFmtId"]): each.get("formatCode", "")
            for each in root.iterfind("{*}numFmts/{*}numFmt")
        }
        styles = root.iterfind("{*}cellXfs/{*}xf")
        return [codes.get(int(style.get("numFmtId", 0)), "") for style in styles] or [""]

    def _texts(self, path: str | None) -> pl.Series:
        texts = [pl.Series(dtype=pl.String)]
        if path:
            self._check(path, limits.SHARED_TEXT_BYTES, "shared text")
            for xml in markup.elements(self.archive, path, "sst", "si"):
                if not xml.str.contains(f"^[^<>]*>{markup.CONTENT}$").all():
                    raise ValueError(f"{path} is not well-formed")
                texts.append(markup.rich_text(xml))
        return pl.concat(texts, rechunk=True)


def _style(code: str) -> tuple[str, int, bool, bool]:
    if set(code) == {"0"}:  # A code shown with its zeros.
        return "number", min(len(code), 255), False, False
    section = _LITERAL.sub("", code).partition(";")[0].lower()
    if not re.search("[0#]", section):  # Beside digits, Thai letters are a unit.
        section = section.translate(_THAI)
    letters = set(_ERA_YEAR.sub("y", section))
    kind = "duration" if "[" in letters else "datetime" if letters & set("ymdhs") else "number"
    return kind, 0, "h" in letters, bool(letters & set("yd"))
