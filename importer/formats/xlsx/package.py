"""A workbook's zip archive, whose parts may be named in any case and with either slash."""

import posixpath
from typing import IO
from zipfile import ZipFile, ZipInfo


def _canonical(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/")).lstrip("/").lower()


class Package:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._parts = {_canonical(member.filename): member for member in archive.infolist()}
        self.size = sum(member.file_size for member in archive.infolist())

    def __contains__(self, path: str) -> bool:
        return _canonical(path) in self._parts

    @property
    def usual_workbook(self) -> str | None:
        """The main part, if it has one of its usual names."""
        return next((path for path in ("xl/workbook.xml", "workbook.xml") if path in self), None)

    @property
    def is_workbook(self) -> bool:
        """A lone `workbook.xml` is just a zipped file."""
        return "_rels/.rels" in self or (bool(self.usual_workbook) and len(self._parts) > 1)

    def info(self, path: str) -> ZipInfo:
        if path not in self:
            raise ValueError(f"its part {path} is missing")
        return self._parts[_canonical(path)]

    def open(self, path: str) -> IO[bytes]:
        return self._archive.open(self.info(path))
