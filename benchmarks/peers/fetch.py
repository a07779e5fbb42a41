"""Download, verify and unpack one archive with pooch: NAME URL SHA256."""

import sys

import pooch


def fetch(name, url, sha256):
    pooch.retrieve(
        url, sha256, fname=f"{name}.tar.gz", path="assets", processor=pooch.Untar(extract_dir=name)
    )
    return f"assets/{name}"


if __name__ == "__main__":
    fetch(*sys.argv[1:])
