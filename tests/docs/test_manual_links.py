"""Every relative link in the Markdown files leads to a file, and every anchor to a heading."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from support.project import REPOSITORY

PATTERNS = ("*.md", "docs/**/*.md", "examples/*/*.md", "benchmarks/*.md", "fixtures/*.md")
PAGES = sorted(page for pattern in PATTERNS for page in REPOSITORY.glob(pattern))


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    found = set()
    for position, token in enumerate(tokens(page)):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens(page)[position + 1].children)
            anchor = slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{slug}-{repeats}"
            found.add(anchor)
    return found


def links(page):
    """The file and the anchor of each relative link or image."""
    for token in tokens(page):
        for child in token.children or ():
            url = urlsplit(child.attrs.get("href") or child.attrs.get("src") or "")
            if not url.scheme and (url.path or url.fragment):
                file = (page.parent / unquote(url.path)).resolve() if url.path else page
                yield file, unquote(url.fragment)


def broken_links(page):
    return [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(REPOSITORY).as_posix())
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_and_a_missing_heading_are_both_found(tmp_path):
    page = tmp_path.resolve() / "page.md"
    page.write_text("# It's `here`\n\n[a](#its-here) [b](page.md#there) ![c](gone.png)\n", encoding="utf-8")

    assert broken_links(page) == [(page, "there"), (page.with_name("gone.png"), "")]


def test_the_readme_links_to_every_page_of_the_manual():
    manual = {page.resolve() for page in REPOSITORY.glob("docs/**/*.md")}
    linked = {file for file, _ in links(REPOSITORY / "README.md")}

    assert manual
    assert manual - linked == set()
