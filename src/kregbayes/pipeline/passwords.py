"""Keep the password of a URI out of all that is printed, saved or logged."""

import re
from contextlib import suppress
from urllib.parse import SplitResult, quote, urlsplit

lazy from sqlalchemy import make_url
lazy from sqlalchemy.exc import ArgumentError

from kregbayes.errors import InputError

DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")

_MASK = "***"
_PARSE_ERROR = (
    "The tracking URI cannot be parsed. In its password, path and query, percent-encode "
    "/ ? # [ ] { } @ as %2F %3F %23 %5B %5D %7B %7D %40."
)
_SECRET_QUERY_KEY = re.compile("passw|pwd|secret|token|odbc_connect", re.IGNORECASE)
_URI_IN_TEXT = re.compile(r"(?<![\w+.-])[\w+.-]+://\S+")

# In a message, nothing delimits a URI whose password has a space, so it is matched literally.
_registered_masks: dict[str, str] = {}


def register_passwords(uri: str) -> bool:
    """Make `redact_passwords` mask the passwords of `uri`, and return whether it has any."""
    masks = _find_masks(uri)
    _registered_masks.update(masks)
    return bool(masks)


def has_password(text: str) -> bool:
    """Whether `text` is a URI that has a password, or may have one."""
    try:
        return "://" in text and bool(_find_masks(text))
    except InputError:
        return True


def redact_passwords(text: str) -> str:
    """`text` with *** for each registered password, and for that of any other URI in it."""
    masks = dict(_registered_masks)
    for uri in _URI_IN_TEXT.findall(text):
        try:
            masks |= _find_masks(uri)
        except InputError:
            if user_information := uri.partition("://")[2].rpartition("@")[0]:
                masks[f"://{user_information}@"] = f"://{_MASK}@"
    for secret in sorted(masks, key=len, reverse=True):
        text = text.replace(secret, masks[secret])
    return text


def encode_password(uri: str) -> str:
    """`uri` with its password percent-encoded, as libraries disagree on where a raw one ends."""
    if _get_raw_database_password(uri):
        try:
            return make_url(uri).render_as_string(hide_password=False)
        except ArgumentError:
            raise InputError(_PARSE_ERROR) from None
    password = _split_uri(uri).password
    return uri.replace(f":{password}@", f":{quote(password, safe='%')}@", 1) if password else uri


def _find_masks(uri: str) -> dict[str, str]:
    """Each password with its delimiters, since it may also be a common word, and its mask."""
    if password := _get_raw_database_password(uri):
        query = uri.partition("@")[2].partition("?")[2]
    else:
        parts = _split_uri(uri)
        password, query = parts.password, parts.query
    masks = {f":{password}@": f":{_MASK}@"} if password else {}
    for parameter in query.split("&"):
        key, _, value = parameter.partition("=")
        if value and _SECRET_QUERY_KEY.search(key):
            masks[parameter] = f"{key}={_MASK}"
    return masks


def _get_raw_database_password(uri: str) -> str | None:
    """A password with reserved characters, which SQLAlchemy reads up to the URI's only @.

    This does not call `make_url`, so that checking a command line does not import SQLAlchemy.
    """
    if not uri.startswith(DATABASE_SCHEMES) or uri.count("@") != 1:
        return None
    user, _, password = uri.partition("://")[2].partition("@")[0].partition(":")
    # In host:5432/runs?password=a@b, the @ belongs to the query.
    is_query = _SECRET_QUERY_KEY.search(password.partition("?")[2].rpartition("=")[0])
    return (
        password if "/" not in user and re.search(r"[/?#\[\]]", password) and not is_query else None
    )


def _split_uri(uri: str) -> SplitResult:
    """Raise an InputError, which does not quote `uri`, if the extent of its password is unclear."""
    with suppress(ValueError):
        # SQLAlchemy reads a # as part of the query.
        parts = urlsplit(uri, allow_fragments=False)
        # An @ after the host means that a reserved character ended the user information early,
        # unless it is in a server's path after a numeric port.
        remainder = uri.partition(f"://{parts.netloc}")[2]
        is_truncated = ":" in parts.netloc and "@" in remainder
        if is_truncated and remainder.startswith("/") and not uri.startswith(DATABASE_SCHEMES):
            is_truncated = parts.port is None
        # The parser drops tabs and line breaks.
        if not is_truncated and not re.search(r"[\t\r\n]", uri):
            return parts
    raise InputError(_PARSE_ERROR)
