import os
import re
import threading

from support.archives import sha256

from pytest_model_matrix.store.progress import Progress


def test_a_log_gets_two_plain_lines_for_a_download(store, server):
    url = server.serve("/a.bin", bytes(2500))
    store.obtain(url=url, sha256=sha256(bytes(2500)))
    start, end = store.output.getvalue().splitlines()
    assert start == f"fetching thing from {url}"
    assert re.fullmatch(r"fetched thing: 2\.5 kB in \d+\.\d s", end)


def test_a_terminal_gets_a_bar_in_which_names_stay_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    shown = bytearray()

    def watch():
        while b"END" not in shown:
            shown.extend(os.read(screen, 4096))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    with open(terminal, "w", encoding="utf-8") as stream:
        progress = Progress(stream)
        with progress.activity("fetching", "[/bold]x") as task:
            task.update(1000, 4000)
            task.note("trying again")
        progress.close()
        print("END", file=stream, flush=True)
        watcher.join()
    os.close(screen)
    text = shown.decode()
    assert re.search(r"fetching \[/bold\]x .*━.* 1\.0 kB of 4\.0 kB", text)
    assert "fetching [/bold]x: trying again\r\n" in text
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l"), "the cursor stays hidden"
