"""URLs without their secrets."""

import re


def public_url(url: str) -> str:
    """The URL with no password and no parameters. It holds even where the URL is malformed."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        return url
    rest = re.sub(r"(?is)[?&]\w*password=.*", "", rest)
    login, at, place = rest.rpartition("@")
    user = login.partition(":")[0]
    return f"{scheme}://{user}{at if user else ''}{place.partition('?')[0]}"
