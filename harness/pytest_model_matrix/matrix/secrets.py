"""Which of a matrix's values are secrets. `display` hides them."""

import os
import re
from collections.abc import Iterable, Mapping

from pytest_model_matrix.display import is_secret_name, keep_secret, notice_secrets
from pytest_model_matrix.matrix import names
from pytest_model_matrix.store.keys import Asset

# A password may hold a slash by mistake, and a user without a password is a token.
_PRIVATE_IN_URL = re.compile(r"://(?:[^/:@]*:(?!\d+/)(.*)|([^/:@]*))@")
_PARAMETER = re.compile(r"[?&]([\w.-]*=)?([^&]*)")
_SIGNATURE = re.compile(r"sig|auth|^$", re.IGNORECASE)
_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie")


def notice_environment(env: Mapping[str, str | None]) -> None:
    """Of a test or a build, whose variable may take its value from one with a harmless name."""
    for name, template in env.items():
        if template:
            notice_secrets(name, _filled_in(template))


def notice_assets(assets: Iterable[Asset], options: Mapping[str, str]) -> None:
    for asset in assets:
        notice_environment(asset.env)
        for download in (asset, *asset.files.values()):
            for header, template in download.headers.items():
                _keep_parts_secret(template, options)
                if header.lower() in _CREDENTIAL_HEADERS or is_secret_name(header):
                    keep_secret(_filled_in(template).partition(" ")[2] or _filled_in(template))
            for url in download.url:
                notice_secrets("", _filled_in(url))
                for match in _PRIVATE_IN_URL.finditer(url):
                    _keep_parts_secret("".join(match.groups("")), options)
                for name, value in _PARAMETER.findall(url):
                    if is_secret_name(name) or _SIGNATURE.search(name):
                        _keep_parts_secret(value, options)


def _keep_parts_secret(template: str, options: Mapping[str, str]) -> None:
    """The options and variables that went into it."""
    for name, value in options.items():
        if value in template:
            keep_secret(_filled_in(value), name)
    for variable in re.findall(r"\$\{env\.(\w+)", template):
        keep_secret(os.environ.get(variable, ""), variable)


def _filled_in(template: str) -> str:
    return names.bind(template, names.with_variables)
