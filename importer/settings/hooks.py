"""What a pipeline does after a run."""

import re
from typing import Annotated

from msgspec import Meta

from importer.settings.values import Section


class Hook(Section, frozen=True, omit_defaults=True):
    """Each ${NAME} stays as typed until the hook runs, so that no secret reaches the ledger."""

    sql: str | None = None
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    webhook: Annotated[str, Meta(pattern=r"^(https?://|\$\{)")] | None = None
    python: Annotated[str, Meta(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    folder: str = "."
    """Where a command runs, and where a Python module is looked for."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.sql, self.command, self.webhook, self.python))) != 1:
            raise ValueError("A hook has exactly one of sql, command, webhook and python")
        for text in self.texts:
            if re.search(r"://[^/\s:@]*:(?!\$\{\w+\}@)[^/\s]+@", text):
                raise ValueError("Hooks are stored with each run, so write a password as ${NAME}")

    @property
    def texts(self) -> list[str]:
        """All in which a ${NAME} is expanded."""
        return [text for text in (self.sql, self.webhook, *(self.command or ())) if text]

    def __str__(self) -> str:
        """Enough to tell hooks apart, without a URL's path or a command's arguments."""
        if self.webhook:
            return "webhook " + re.sub(r"^\w+://([^/@]*@)?|[/?#].*", "", self.webhook)
        if self.command:
            return f"command {self.command[0]}"
        return f"python {self.python}" if self.python else f"sql {(self.sql or '')[:40]}"


class Archive(Section, frozen=True):
    archive: str
