"""The page, in a real browser."""

import os
import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.reports import HOSTILE, comparison, night, result

from pytest_model_matrix.report.history import History
from pytest_model_matrix.report.html import write_history, write_html
from pytest_model_matrix.results import Inputs, Report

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
    """Opens a report or a list of nights, and fails the test if the page errs, logs or asks for anything."""
    path = tmp_path / "report.html"
    events = []

    def record(event):
        events.append(getattr(event, "url", event))

    def show(report, baseline=None):
        if isinstance(report, list):
            history = History(("", one) for one in report)
            write_history(history, history.findings(), path)
        else:
            write_html(report, path, baseline)
        tab.goto(path.as_uri())
        return tab

    watched = ("request", "console", "pageerror")
    for event in watched:
        tab.on(event, record)
    yield show
    for event in watched:
        tab.remove_listener(event, record)
    tab.set_viewport_size({"width": 1280, "height": 720})
    assert set(events) == {path.as_uri()}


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
    expect(page.locator("#tests .test > summary").nth(100)).to_be_focused()


def test_search_sees_all_of_a_reason_and_the_address_keeps_the_filters(show):
    page = show(
        Report(tests=[result("a", "failed", reason="lost\n\nin conv7"), result("b", nodeid="deep::b")])
    )

    page.fill("[name=words]", "deep::")
    expect(names(page, "tests")).to_have_text(["b"])
    page.fill("[name=words]", "conv7 lost")
    page.check("[value=failed]")
    page.reload()
    expect(page.locator("[value=failed]")).to_be_checked()
    expect(names(page, "tests")).to_have_text(["a"])
    page.click("#failures a.name")
    assert page.url.endswith("#test-0&outcome=failed&words=conv7+lost")


def test_the_timeline_is_walked_by_keyboard_and_no_filter_bar_covers_the_test(show, tab):
    outcomes = ["passed", "failed", "timeout", "crashed", "error", "blocked", "skipped", "flaky"] * 8
    tab.set_viewport_size({"width": 768, "height": 600})
    tests = [result(f"t{at}", it, started=at, seconds=1, labels=["a"]) for at, it in enumerate(outcomes)]
    page = show(Report(tests=tests))

    page.focus("#failures .more")
    for key in ("Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)

    summary, bar = page.locator("#test-1 > summary"), page.locator("#filters").bounding_box()
    expect(summary).to_be_focused()
    assert summary.bounding_box()["y"] >= bar["y"] + bar["height"] > 72


def test_a_phone_shows_the_loss_and_whole_values(show, tab):
    tab.set_viewport_size({"width": 375, "height": 700})
    test = comparison("resnet50-per-channel")
    test.metrics["a_rather_long_name_of_a_number_that_a_kind_measured"] = 0.123456789
    page = show(Report(tests=[test]))
    page.click("#test-0 > summary")

    loss, value = (page.locator(it).bounding_box() for it in ("[data-heading=loss]", "dd:text-is('0.1235')"))
    assert loss["x"] + loss["width"] <= 375
    assert value["height"] < 25


def test_the_first_screen_says_what_changed_since_which_baseline(show):
    page = show(
        night(2, comparison("a", int8=899), onnxruntime="1.32"),
        baseline=night(1, comparison("a"), onnxruntime="1.31", commit="abc"),
    )
    expect(page.locator("header .since")).to_have_text(
        "Since the baseline of 1970-01-02 00:00 UTC, commit abc: 1 worse "
        "The runs differ: onnxruntime 1.31 to 1.32"
    )


def test_the_history_draws_each_number_against_its_gate(show):
    text = f"</script><!--{HOSTILE}"
    nights = [
        night(
            day,
            comparison("a", int8=int8, inputs=Inputs(runtime={text: str(int8)})),
            result(text, "flaky", metrics={text: day}, labels=[text]),
        )
        for day, int8 in enumerate([903, 903, 898, 898])
    ]
    page = show(nights)

    expect(page.locator(".gist").first).to_contain_text(
        f"first on 1970-01-03 00:00 UTC, with {text} 903 to 898"
    )
    loss = page.locator("figure", has_text="loss of top-1")
    expect(loss.locator(".reading")).to_have_text("0.5 pointsgate 1 points1970-01-04 00:00")
    assert loss.locator(".value").get_attribute("d") == "M0 100h1V100h1V50h1V50h1"
    loss.press("ArrowLeft")
    loss.press("ArrowLeft")
    expect(loss.locator(".reading b")).to_have_text("0 points")
    page.click("#flaky a")
    expect(page.locator("#test-1 figcaption")).to_have_text([text])
    expect(page.locator("img")).to_have_count(0)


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
