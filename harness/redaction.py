"""Keeping the secrets in URLs out of everything that is printed or stored."""

import re

_CREDENTIALS = re.compile(r"(://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]+")


def redact(text: str) -> str:
    """Hide the user, password and query of every URL in `text`."""
    return _QUERY.sub(r"\1***", _CREDENTIALS.sub(r"\1***@", text))
