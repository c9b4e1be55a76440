"""A workbook's large XML parts, cut into elements in blocks, and the text that they hold.

An XML parser makes a Python object of each element. These parts are flat lists, and `<` never
stands in their text, so polars can split them. Each element is checked against a pattern first.
"""

import codecs
import html
import io
import re
from collections.abc import Iterator

import polars as pl

from importer.formats import limits
from importer.formats.xlsx.package import Package

BLOCK_CHARACTERS = 2 * limits.MB
_LEAF = r"<[ftv](?:\s[^<>]*)?(?:/>|>[^<]*</[ftv]\s*>)"
CONTENT = rf"(?:\s|{_LEAF}|</?(?:[^<>/cftv]|[cftv][a-z])[^<>]*>)*"
"""What a cell or a shared text may hold. Only formulas, texts and values have characters."""

_ASIDE = re.compile(r"<(?=[!?])(?:!--.*?-->|\?.*?\?>|!\[CDATA\[(.*?)]]>|((?:[?]|![-[]).*))", re.S)
_ENCODING = re.compile(rb"<\?xml[^>]*encoding=[\"']([\w-]+)")
_ENTITY = r"&(?:amp|lt|gt|quot|apos|#[0-9]+|#x[0-9A-Fa-f]+);"
# Only what XML cannot hold needs this escape. Many programs write `a_x1080_b` and mean just that.
_ESCAPE = r"_x(?i:00[01][0-9A-F]|005F|FFF[EF]|D[89AB][0-9A-F]{2}_(?-i:_x)D[C-F][0-9A-F]{2})_"


class TooLargeError(Exception):
    """An element is past the limit on a record."""


def elements(archive: Package, path: str, parent: str, child: str) -> Iterator[pl.Series]:
    """What follows each `<child` in `parent`, with no comments, CDATA or prefixes."""
    start, rest, unclosed = f"<{child}", "", ""
    prefix: str | None = None
    with archive.open(path) as member:
        stream = io.TextIOWrapper(member, _encoding(archive, path))  # It ends lines as XML does.
        while block := stream.read(BLOCK_CHARACTERS):
            block, unclosed = _without_asides(unclosed + block)
            rest += block
            if prefix is None and (found := re.search(rf"<([\w.-]+:|){parent}\b[^<>]*>", rest)):
                prefix = found[1]
                rest = f"</{parent}>" if found[0].endswith("/>") else rest[found.end() :]
            if prefix:
                rest = rest.replace(f"<{prefix}", "<").replace(f"</{prefix}", "</")
            if prefix is not None:
                end = rest.find(f"</{parent}")
                cut = end if end >= 0 else max(rest.rfind(start), 0)
                pieces = pl.Series("xml", [rest[:cut]]).str.split(start)[0]
                if pieces[0].strip():
                    raise ValueError(f"{path} has something other than <{child}> in <{parent}>")
                if len(pieces) > 1:
                    yield pieces.slice(1).alias("xml")
                if end >= 0:
                    while member.read(limits.BLOCK_BYTES):  # The checksum is tested at the end.
                        pass
                    return
                rest = rest[cut:]
            if len(rest) + len(unclosed) > limits.RECORD_BYTES:
                raise TooLargeError
    raise ValueError(f"{path} has no whole <{parent}>")


def tags(archive: Package, path: str, name: str) -> pl.Series:
    """The attributes of each element of this name, wherever it stands."""
    pattern, found, rest = re.compile(rf"<(?:[\w.-]+:)?{name}(\s[^<>]*)>"), [], ""
    with archive.open(path) as member:
        stream = io.TextIOWrapper(member, _encoding(archive, path))
        while block := stream.read(BLOCK_CHARACTERS):
            block, rest = _without_asides(rest + block)
            if len(rest) > limits.RECORD_BYTES:
                break  # Reading the elements names the line.
            if name in block:
                found.append(pl.Series(pattern.findall(block), dtype=pl.String))
    return pl.concat([pl.Series(dtype=pl.String), *found])


def _encoding(archive: Package, path: str) -> str:
    with archive.open(path) as member:
        head = member.read(100)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return found[1].decode() if (found := _ENCODING.match(head)) else "utf-8"


def _without_asides(xml: str) -> tuple[str, str]:
    """XML with CDATA as plain text and no comments, and its end, where one may be unfinished."""
    unclosed = ""

    def plain(found: re.Match[str]) -> str:
        nonlocal unclosed
        unclosed = found[0] if found[2] else ""
        return html.escape(found[1] or "", quote=False)

    if ("!" in xml and "<!" in xml) or ("?" in xml and "<?" in xml):  # One character is quicker.
        xml = _ASIDE.sub(plain, xml)
    if not unclosed and (last := xml.rfind("<")) > xml.rfind(">"):
        return xml[:last], xml[last:]
    return xml, unclosed


def attribute(tag: pl.Expr, name: str) -> pl.Expr:
    return tag.str.extract(rf"""^(?:[^>]*?\s)?{name}\s*=\s*["']([^"']*)""")


def rich_text(xml: pl.Series) -> pl.Series:
    """The text of each shared or inline string: its runs joined, without phonetic guides."""
    runs = xml.str.replace_all(r"(?s)<rPh\b.*?</rPh\s*>|<t(?:\s[^<>]*)?/>", "")
    joined = runs.str.extract_all(r"<t(?:\s[^<>]*)?>[^<]*").list.join("")
    return unescape(joined.str.replace_all("<[^>]*>", ""))


def unescape(text: pl.Series) -> pl.Series:
    for pattern, meaning in ((_ENTITY, _entity), (_ESCAPE, _escaped)):
        holders = text.filter(text.str.contains(pattern))
        if len(holders):
            found = holders.str.extract_all(pattern).explode().unique().to_list()
            text = text.str.replace_many(found, [meaning(each) for each in found])
    return text


def _entity(entity: str) -> str:
    if entity[1] != "#":
        return html.unescape(entity)
    return chr(int(entity[3:-1], 16) if entity[2] == "x" else int(entity[2:-1]))


def _escaped(escape: str) -> str:
    return bytes.fromhex(escape.replace("_x", "").replace("_", "")).decode("utf-16-be")
