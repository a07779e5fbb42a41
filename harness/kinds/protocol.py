"""What the runner tells a child that runs a kind."""

from typing import Any

from msgspec import Struct


class Call(Struct, kw_only=True):
    function: str  # "package.module:function" or "/absolute/file.py:function"
    keys_type: str  # named in the same way
    keys: dict[str, Any]
    preload: tuple[str, ...] = ()
    import_paths: list[str] = []  # added to sys.path, for users' kinds
    name: str
    root: str
    out: str
    threads: int
    cache: str
    computed_cache: str  # differs from `cache` under --matrix-fresh
    journal: str  # the file in which the child records its stage and its verdict
