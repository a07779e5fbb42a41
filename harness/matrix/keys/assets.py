"""The keys of an entry under `assets`."""

from typing import Annotated

from harness.matrix.fields import Duration, Environment, FilePath, Keys, doc


class Download(Keys, frozen=True, kw_only=True):
    url: Annotated[list[str], doc("One URL, or mirrors in order.")] = []
    sha256: str | None = None
    sha512: str | None = None
    md5: str | None = None
    unpack: Annotated[bool | None, doc("By default, the file's suffix decides.")] = None
    headers: Annotated[dict[str, str], doc("Sent only to the first URL's origin.")] = {}


class Asset(Download, frozen=True, kw_only=True):
    path: Annotated[FilePath | None, doc("A local file, archive or folder.")] = None
    files: Annotated[dict[str, Download], doc("Several downloads in one folder, by file name.")] = {}
    command: Annotated[list[str], doc("Builds the asset by writing into $out.")] = []
    inputs: Annotated[list[FilePath], doc("Files and folders whose change builds it again.")] = []
    env: Environment = {}
    timeout: Duration | None = None

    def unpinned(self) -> list[str | None]:
        """The downloads without a checksum: names from `files`, or None for the asset itself."""
        downloads: dict[str | None, Download] = {None: self}
        downloads.update(self.files.items())
        return [name for name, it in downloads.items() if it.url and not (it.sha256 or it.sha512 or it.md5)]
