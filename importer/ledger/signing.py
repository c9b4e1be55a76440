"""Signing and encrypting stored text, so that access to the ledger gives no power over a machine.

A signature is the first member of the JSON object that it covers. So the ledger needs no column
for it, and the check is made on the very text that was stored.
"""

import base64
import hmac
import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from importer.destinations import Connection, dialect_of
from importer.errors import ImporterError
from importer.settings import secret
from importer.settings.config import Config

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

SignatureStatus = Literal["valid", "unsigned", "invalid"]
SIGNATURE = re.compile(r'\{"signature":"([0-9a-f]{64})",')
ENCRYPTED = "#encrypted:"


def split(stored: str) -> tuple[str | None, str]:
    """The signature, if there is one, and the text that it is for."""
    found = SIGNATURE.match(stored)
    return (found[1], "{" + stored[found.end() :]) if found else (None, stored)


class Signer:
    """For one ledger. The key is made only when something is first signed."""

    def __init__(self, config: Config, db: Connection) -> None:
        self.config, self.db = config, db
        self._key: secret.Key | None = None

    @cached_property
    def _identity(self) -> list[str]:
        return dialect_of(self.db).location(self.config.ledger_schema)

    def _derived(self, purpose: bytes) -> bytes:
        self._key = self._key or secret.require(self.config)
        return hmac.digest(self._key.value.encode(errors="surrogateescape"), purpose, "sha256")

    def _signature(self, text: str, context: Sequence[object]) -> str:
        message = json.dumps([self._identity, context], default=repr).encode() + text.encode()
        return hmac.digest(self._derived(b"sign"), message, "sha256").hex()

    def sign(self, text: str, context: Sequence[object]) -> str:
        """`text` is a JSON object with members. The result is valid only in this context."""
        return f'{{"signature":"{self._signature(text, context)}",{text[1:]}'

    def verify(self, stored: object, context: Sequence[object]) -> SignatureStatus:
        if not isinstance(stored, str):  # In SQLite, any column can hold any type.
            return "invalid"
        signature, text = split(stored)
        if signature is None:
            return "invalid" if re.search(r'"signature"\s*:\s*"', stored[:40]) else "unsigned"
        self._key = self._key or secret.find(self.config)
        valid = self._key and hmac.compare_digest(signature, self._signature(text, context))
        return "valid" if valid else "invalid"

    def _cipher(self) -> "AESSIV":
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # Few runs need it.

        return AESSIV(self._derived(b"encrypt"))

    def encrypt(self, text: str, label: str = "") -> str:
        """The label stays readable. Equal texts give equal results, so they can be compared."""
        if ENCRYPTED in text:
            return text
        data = self._cipher().encrypt(text.encode(), None)
        return label + ENCRYPTED + base64.urlsafe_b64encode(data).decode()

    def decrypt(self, text: str) -> str:
        """Text that `encrypt` did not make is given back as it is."""
        if ENCRYPTED not in text:
            return text
        from cryptography.exceptions import InvalidTag

        try:
            data = base64.urlsafe_b64decode(text.partition(ENCRYPTED)[2])
            return self._cipher().decrypt(data, None).decode()
        except (InvalidTag, ValueError):
            raise ImporterError(
                "The run's webhook or query is encrypted under another key."
                f" Set {secret.VARIABLE} to that key, or start a new run."
            ) from None
