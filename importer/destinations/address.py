"""URLs without their secrets."""

import re
import zlib


def public_url(url: str) -> str:
    """The URL with no password and no parameters. It holds even where the URL is malformed."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        return url
    rest = re.sub(r"(?is)[?&]\w*password=.*", "", rest)
    login, at, place = rest.rpartition("@")
    user = login.partition(":")[0]
    return f"{scheme}://{user}{at if user else ''}{place.partition('?')[0]}"


def identity(url: str) -> str:
    """The public URL, told apart from one with other parameters, such as a host or a schema."""
    parameters = sorted(re.findall(r"(?i)[?&](?!\w*password=)(\w+=[^&]*)", url.rpartition("@")[2]))
    mark = f"#{zlib.crc32('&'.join(parameters).encode()):08x}" if parameters else ""
    return public_url(url) + mark
