"""The page, in a real browser."""

import os
import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.reports import HOSTILE, comparison, result

from pytest_model_matrix.report.html import write_html
from pytest_model_matrix.results import Report

RUN = Report(
    tests=[
        result("waiting", "blocked", reason="needs lossy"),
        comparison("fine", labels=["int8"], started=100, seconds=3, lane="1"),
        comparison(
            "lossy", "failed", int8=870, reason="lost", labels=["int8", "night ly"], started=101, seconds=1
        ),
        result("plain", labels=["night ly"], started=103, seconds=1, lane="1", metrics={"worst": 0.25}),
    ]
)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(offline=True)


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report, and fails the test if the page errs, logs or asks for anything."""
    path = tmp_path / "report.html"
    events = []

    def record(event):
        events.append(getattr(event, "url", event))

    def show(report, baseline=None):
        write_html(report, path, baseline)
        tab.goto(path.as_uri())
        return tab

    watched = ("request", "console", "pageerror")
    for event in watched:
        tab.on(event, record)
    yield show
    for event in watched:
        tab.remove_listener(event, record)
    assert events == [path.as_uri()]


def names(page, section):
    return page.locator(f"#{section} .name:visible")


def centre(page, selector):
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2


def test_failures_come_first_and_the_charts_are_to_scale(show):
    page = show(
        RUN, baseline=Report(tests=[comparison("lossy"), comparison("fine", seconds=3), result("gone")])
    )

    expect(page.locator("h1")).to_have_text("Failed 1 failed, 1 blocked, 2 passed")
    expect(page.locator("section").first.locator(".name")).to_have_text(["lossy", "waiting"])
    expect(names(page, "changes")).to_have_text(["lossy", "waiting", "gone", "plain"])
    zero, earlier, limit, loss = (
        centre(page, f"#comparisons .chart .bad .{mark}") for mark in ("zero", "earlier", "limit", "loss")
    )
    assert (loss - zero) / (limit - zero) == pytest.approx(3.3, rel=0.03)
    assert (earlier - zero) / (limit - zero) == pytest.approx(0.3, abs=0.03)
    lane = page.locator(".lane").first.bounding_box()
    assert (centre(page, ".lane .bad") - lane["x"]) / lane["width"] == pytest.approx(1.5 / 4, abs=0.01)


def test_filters_combine_and_reach_every_section(show):
    page = show(RUN)

    page.select_option("[name=label]", "night ly")
    expect(names(page, "tests")).to_have_text(["lossy", "plain"])
    expect(names(page, "comparisons")).to_have_text(["lossy"])
    page.check("[value=passed]")
    expect(names(page, "tests")).to_have_text(["plain"])
    expect(page.locator("#failures")).to_be_hidden()
    expect(page.locator(".lane .dimmed")).to_have_count(2)
    page.click("[type=reset]")
    expect(names(page, "tests")).to_have_count(4)
    page.fill("[name=words]", "NEEDS")
    expect(names(page, "tests")).to_have_text(["waiting"])


def test_a_long_run_is_paged_and_any_test_can_be_reached(show):
    tests = [result(f"case{number}", started=number, seconds=1) for number in range(500)]
    page = show(Report(tests=tests))

    expect(names(page, "tests")).to_have_count(100)
    page.locator(".lane rect").nth(99).dispatch_event("click")  # the last by name
    expect(page.locator(".test[open]")).to_contain_text("matrix.yaml::case99")
    expect(page.locator(".test[open]")).to_be_in_viewport()
    page.fill("[name=words]", "case")
    page.click("#tests .more")
    expect(names(page, "tests")).to_have_count(400)


def test_users_text_stays_text(show):
    text = f"</title></svg></pre>{HOSTILE}"
    fields = {"reason": f"{text}\n{text}", "labels": [text], "notes": [text], "output": f"{text}\x00\udc80"}
    test = comparison(text, "failed", lane=text, log=text, started=1, seconds=1, **fields)
    test.metrics[text] = text
    report = Report(tests=[test], machine={text: text}, problems=[text], withheld=[text])

    page = show(report, baseline=Report(tests=[result(f"{text} gone")]))

    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(1)
    assert shlex.split(page.locator(".rerun code").text_content()) == ["pytest", test.nodeid]
    page.select_option("[name=label]", text)
    for place in ("#failures .name", ".headline", ".problem", "#comparisons .name", "#tests .label"):
        expect(page.locator(place)).to_have_text(text)


def test_a_run_with_nothing_but_a_problem_is_red(show):
    page = show(Report(tests=[result("a")], problems=["a gap"]))

    expect(page.locator("h1")).to_have_text("Failed 1 passed; 1 problem with the run")
    expect(page.locator("header .problem")).to_have_text("a gap")
