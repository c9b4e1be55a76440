"""Taking the values of variables out of text that another program wrote."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

SHORTEST = 4
"""A shorter value is replaced only where it is a whole word."""
SECRET_NAME = r"(?i)secret|token|passw|credential|key$|_url$|webhook"


def variables(texts: Iterable[str]) -> dict[str, str]:
    """Each ${NAME} in the texts that is set, with its value."""
    names = (name for text in texts for name in re.findall(r"\$\{(\w+)\}", text))
    return {f"${{{name}}}": os.environ[name] for name in names if os.environ.get(name)}


def likely_secrets() -> dict[str, str]:
    """For code that reads the environment itself."""
    return variables(f"${{{name}}}" for name in os.environ if re.search(SECRET_NAME, name))


def _spellings(value: str) -> set[str]:
    escaped = quote(value, safe="", errors="surrogateescape")
    found = {value, value.strip(), repr(value)[1:-1], escaped, unquote(value)}
    if url := re.match(r"\w+://(?:[^/:@]*:?([^/]*)@)?(([^/?#:]*)[^/?#]*)(.*)", value):
        found |= {part for part in url.groups() if part and len(part) >= SHORTEST}
    return found - {""}


def redact(text: str, secrets: Mapping[str, str], fragments: bool = False) -> str:
    """The text, with each secret's label in place of its value.

    `fragments` also hides each word that is part of a value, as a parser quotes only one token.
    """
    labels = {one.lower(): label for label, value in secrets.items() for one in _spellings(value)}
    if not labels:
        return text
    patterns = [
        re.escape(one) if len(one) >= SHORTEST else rf"(?<!\w){re.escape(one)}(?!\w)"
        for one in sorted(labels, key=len, reverse=True)
    ]

    def hide(found: re.Match[str]) -> str:
        return labels.get(found[0].lower(), "***")

    def hide_fragment(found: re.Match[str]) -> str:
        word = found[0].lower()
        return next((label for one, label in labels.items() if word in one), found[0])

    text = re.sub("|".join(patterns), hide, text, flags=re.IGNORECASE)
    words = rf"(?<!\$\{{)\b\w{{{SHORTEST},}}"
    return re.sub(words, hide_fragment, text) if fragments else text
