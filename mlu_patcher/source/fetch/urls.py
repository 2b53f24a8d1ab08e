"""The addresses of indexes and files, which may hold secrets and may be local paths."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mlu_patcher.errors import PatchError
from mlu_patcher.source.cache import fingerprint

_PLAIN_AUTHORITY = re.compile(r"([^/?#@]*@)?(localhost|[\w-]+(\.[\w-]+)+)(:\d+)?(?=/)")
_PORT_THAT_IS_NO_NUMBER = re.compile(r"https?://([^/]*@)?[^/:@\[]*:\d*[^\d/@?][^@]*", re.IGNORECASE)
_LOGIN_OR_QUERY = re.compile(r"[^/]*@|[^/]*:.*@|.*\?")
_TOKEN = re.compile(
    r"""
    (?![a-z]{16})[A-Za-z\d]{16}                        # A long run that is no plain word,
    | [\da-fA-F]{8}(-[\da-fA-F]{4}){4}                 # a UUID,
    | ^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w=%-]{16,}$     # or Base64, whose runs may be short.
    """,
    re.VERBOSE,
)


def without_secrets(url: str) -> str:
    """For messages, reports and the cache. Some hosted indexes have their token as a folder of the path."""
    url = without_login_and_query(url)
    if not url.lower().startswith(("http://", "https://")):
        return url
    parts = url.split("/")
    return "/".join([*parts[:3], *map(_hidden_if_a_token, parts[3:])])


def _hidden_if_a_token(name: str) -> str:
    """The digest keeps two indexes apart, in the cache too, where only this folder differs."""
    is_a_token = _TOKEN.search(name) and not name.startswith("vllm-")  # A file's version may hold a commit.
    return f"hidden-{fingerprint(name)[:8]}" if is_a_token else name


def without_login_and_query(url: str) -> str:
    """A signed link keeps its secret in the query."""
    scheme, slashes, rest = url.partition("://")
    if not slashes and os.path.isabs(url):
        return url
    if not slashes:
        scheme, rest = "", url
    if authority := _PLAIN_AUTHORITY.match(rest):
        rest = rest.removeprefix(authority[1] or "")
    elif scheme != "file":  # A password with a raw `/` or `@` may reach as far as the last `@`.
        rest = rest.rpartition("@")[2]
    rest = re.sub(r"(?s)://.*@", "://", rest)  # A list with the wrong separator is one address with others in it.
    return scheme + slashes + rest.partition("?")[0].partition("#")[0]


def local_path(url: str) -> Path | None:
    """None for an address on a server."""
    if url.lower().startswith("file:"):
        path = unquote(urlsplit(url).path)
        return Path(path.removeprefix("/") if re.match("/[A-Za-z]:", path) else path)
    return None if "://" in url else Path(url)


def anchored(location: str, folder: Path) -> str:
    """A URL as it is, and a path as seen from `folder`."""
    location = location.strip()
    if _PORT_THAT_IS_NO_NUMBER.fullmatch(location):  # It may be half a password: lists are split at spaces or commas.
        raise PatchError(
            "an index's address is not valid: check its port, and write a space or a comma in a password as %20 or %2C"
        )
    if "://" in location or location.lower().startswith("file:"):
        return location
    path = folder / os.path.expanduser(location)
    if _LOGIN_OR_QUERY.match(location) and not os.path.exists(path):  # A URL that lacks its scheme.
        path = folder / without_secrets(location)
    return os.path.abspath(path)
