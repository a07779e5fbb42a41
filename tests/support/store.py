"""Obtaining assets without a matrix, in this process or in another."""

import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import msgspec

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.assets import obtain
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.keys import Asset
from pytest_model_matrix.store.progress import Progress


class Store:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.root = self.folder / "project"
        self.root.mkdir(exist_ok=True)
        self.cache = Cache(self.folder / "cache")
        self.cancel = threading.Event()
        self.output = io.StringIO()
        self.commands = []
        self._started = []

    def obtain(self, *, offline=False, uses=(), run="first", **keys):
        if isinstance(keys.get("url"), str):
            keys["url"] = [keys["url"]]
        return obtain(
            "thing",
            msgspec.convert(keys, Asset),
            cache=self.cache,
            root=self.root,
            offline=offline,
            progress=Progress(self.output),
            cancel=self.cancel,
            run_command=self._run_command,
            uses=uses,
            run=run,
        )

    def error(self, **keys):
        try:
            path = self.obtain(**keys)
        except SetupError as error:
            return str(error)
        raise AssertionError(f"obtained {path}")

    def write(self, name, data):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def cached_files(self):
        """What the cache holds, its locks and notes aside."""
        files = (path for path in self.cache.root.rglob("*") if path.is_file())
        return [it for it in files if it.parent.name not in ("leases", "digests") and "lock" not in it.suffix]

    def start(self, *, before="", after="", **keys):
        """Obtain an asset in another process, which prints the progress and then the path or the error."""
        program = f"from support.store import *\n{before}\nstore = main()\n{after}"
        process = subprocess.Popen(
            [sys.executable, "-c", program, self.folder, json.dumps(keys)],
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def close(self):
        self.cache.close()
        for process in self._started:
            with process:
                process.kill()

    def _run_command(self, argv, env):
        self.commands.append(argv)
        if code := subprocess.call(argv, env={**os.environ, **env}, cwd=self.root):
            raise SetupError(f"its command exited with {code}")


def main():
    store = Store(sys.argv[1])
    store.output = sys.stdout
    try:
        print(store.obtain(**json.loads(sys.argv[2])), flush=True)
    except SetupError as error:
        print(error, flush=True)
    return store


def overwrite(path, data):
    """Change a read-only file and put its mode and time back, as root or a careless tool could."""
    before = path.stat()
    path.chmod(0o600)
    path.write_bytes(data)
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
