import gzip
import hashlib
import re

import pytest
from support.archives import sha256
from support.server import Reply

SUM = sha256(b"model")

# Each is a matrix after pinning. What is between « and » is what pinning adds; between ⟦ and ⟧, removes.
LAYOUTS = {
    "block": "assets:\n  é:   # 😀\n    url: URL  # why«\n    sha256: SUM»\n\n    # so\n    unpack: no\n",
    "no last newline": "assets:\n  a:\n      url: 'URL'«\n      sha256: SUM»",
    "flow": 'assets: {é: { url: "URL"«, sha256: SUM» , unpack: false }}  # end\n',
    "flow over lines": "assets:\n  a: {\n    url: [URL, URL]«, sha256: SUM»,  # two\n  }\n",
    "mirrors": "assets:\n  a:\n    url:\n    - URL\n    - URL # last«\n    sha256: SUM»\n  # done\n",
    "folded": "assets:\n  a:\n    url: >-\n      URL«\n    sha256: SUM»\n\n",
    "folded at the end": "assets:\n  a:\n    url: >-\n      URL«\n    sha256: SUM»",
    "blank": "assets:\n  a:\n    sha256:« SUM»  # to do\n    url: URL\n",
    "blank at the end": "assets:\n  a:\n    url: URL\n    sha256:« SUM»",
    "blank in flow": "assets:\n  a: {url: URL, sha256:« SUM» }\n",
    "empty md5": "assets:\n  a: {url: URL, md5: ⟦''⟧«MD5»}\n",
    "null": "assets:\n  a: {sha256: ⟦null⟧«SUM», url: URL}\n",
    "files": (
        "assets:\n  a:\n    files:\n      x: {url: URL«, sha256: SUM»}\n"
        "      y:\n        url: URL«\n        sha256: SUM»\n"
    ),
    "aliases": (
        "assets:\n  a: &a\n    url: &u URL«\n    sha256: SUM»\n  b: *a\n"
        "  c:\n    «sha256: SUM\n    »url: *u\n  d: {«sha256: SUM, »<<: *a}\n"
    ),
    "a kind of the user's": "assets:\n  a: {url: URL«, sha256: SUM»}\ntests:\n  t: {kind: mine, of: $a}\n",
    "already pinned": "assets:\n  a: {url: URL, md5: MD5}\n",
}


def before_and_after(layout, url):
    text = layout.replace("URL", url).replace("SUM", SUM).replace("MD5", hashlib.md5(b"model").hexdigest())
    before = re.sub("«.*?»|[⟦⟧]", "", text, flags=re.DOTALL)
    return before, re.sub("⟦.*?⟧|[«»]", "", text)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_checksum_is_added_however_the_file_is_laid_out_or_saved(store, server, pin, layout):
    texts = before_and_after(LAYOUTS[layout], server.serve("/m.onnx", b"model"))
    for bom, newline, encoding in [
        ("", "\n", "utf-8"),
        ("\ufeff", "\r\n", "utf-8"),
        ("\ufeff", "\r\n", "utf-16-le"),
    ]:
        before, after = ((bom + text.replace("\n", newline)).encode(encoding) for text in texts)
        file = store.write("matrix.yaml", before)
        code, out = pin()
        assert code == 0, out
        assert file.read_bytes() == after
        assert pin() == (0, "every download already has a checksum\n")


def test_included_files_options_and_private_headers_are_followed(store, server, pin, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t")
    store.write("matrix.yaml", b"include: sub/more.yaml\noptions: {mirror: nowhere}\n")
    layout = "assets:\n  a: {url: $mirror/m.onnx«, sha256: SUM», headers: {X-Key: '${env.TOKEN}'}}\n"
    before, after = before_and_after(layout, "")
    real = store.write("real.yaml", before.encode())
    real.chmod(0o640)
    (store.root / "sub").mkdir()
    (store.root / "sub/more.yaml").symlink_to(real)
    url = server.serve("/m.onnx", b"model")

    assert "did you mean 'mirror'" in pin("-D", f"miror={server.url}")[1]
    code, out = pin("-D", f"mirror={server.url}")
    assert (code, "s3cr3t" in out) == (0, False), out
    assert (real.read_text(encoding="utf-8"), real.stat().st_mode & 0o777) == (after, 0o640)
    assert server.requests[0].headers["X-Key"] == "s3cr3t"
    assert store.obtain(url=url, sha256=SUM, offline=True).read_bytes() == b"model"


def test_what_cannot_be_pinned_is_reported_and_the_rest_is_written(store, server, pin):
    server.serve("/page", b"<html>Sign in</html>")
    server.serve("/config.json", b'{"error": "Invalid credentials"}')
    server.serve("/a.zip", b"Too many requests")
    server.serve("/m.onnx", Reply(gzip.compress(b"model"), headers={"Content-Encoding": "gzip"}))
    layout = """\
options: {sum: ''}
assets:
  gone: {url: URL/gone}
  page: {url: URL/page}
  reply: {url: URL/config.json}
  text: {url: URL/a.zip}
  indirect: {url: URL/m.onnx, sha256: $sum}
  fine: {url: URL/m.onnx«, sha256: SUM»}
"""
    before, after = before_and_after(layout, server.url)
    file = store.write("matrix.yaml", before.encode())
    code, out = pin()
    assert code == 1
    assert f"matrix.yaml:3:3: asset 'gone': {server.url}/gone: HTTP 404" in out
    assert all(cause in out for cause in ("a web page", "error reply, in JSON", "not a tar or zip archive"))
    assert f"write it in yourself: sha256: {SUM}" in out
    assert file.read_text(encoding="utf-8") == after


def test_an_unpinned_matrix_can_be_described_but_not_checked_or_run(project, server):
    url = server.serve("/model.bin", b"model")
    project.write("matrix.yaml", f"assets:\n  a: {{url: {url}}}\ntests:\n  reads: {{command: [cat, $a]}}\n")
    for words in (["list"], ["show", "reads"]):
        described = project.harness(*words)
        assert (described.code, described.out.split()[0]) == (0, "reads")
    for command in ("check", "run"):
        refused = project.harness(command)
        assert refused.code != 0
        assert "`harness pin` writes it" in refused.out
    assert server.count() == 0
