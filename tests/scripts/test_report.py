"""The report, in a real browser."""

import shutil
from pathlib import Path

import pytest
from helpers import BIN, chat_server, guess_again, make_task, refusal, started, upslope
from playwright.sync_api import sync_playwright

from upslope import api

MARKUP = "</pre></script><img src=x onerror=alert(1)><script>document.title='lost'</script>"


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def opened(browser):
    def open_report(folder, width=1200):
        page, troubles = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url))
        page.on("pageerror", troubles.append)
        page.on("console", troubles.append)
        page.goto(api.report(folder).resolve().as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert not troubles and page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return open_report


@pytest.mark.parametrize("width", [1200, 360])
def test_it_answers_the_three_questions_in_order(opened, width):
    summary = api.search("circle-packing", generator="random", steps=4, out="run")
    page = opened("run", width)
    assert [text.split()[0] for text in page.locator("h2").all_inner_texts()] == ["What", "Is", "How"]
    assert float(page.locator(".score").inner_text()) == pytest.approx(summary["best_score"])
    assert "2.635983" in page.locator(".pairs").inner_text() and page.locator(".picture").count() == 1
    assert page.locator(".ancestry .gi").count() and page.locator(".errors td").count()
    rows = page.locator(".programs tbody tr:visible")
    page.fill("input", "TUNED")
    assert 0 < rows.count() == page.locator(".programs tbody tr", has_text="tuned").count()
    page.fill("input", "no such text")
    assert rows.count() == 0


def test_programs_replies_and_feedback_stay_text(opened, tmp_path):
    verifier = f"def evaluate(program):\n    assert program.guess() < 0.9, {MARKUP!r}\n    return program.guess()"
    task = make_task(tmp_path / "<b>t", verifier=verifier)
    with chat_server(
        lambda body: MARKUP + "\n" + guess_again(body).replace("\n>>>", f"  # {MARKUP}\n>>>"), [MARKUP]
    ) as server:
        api.search(task, endpoint=server.url, steps=1, out="run")
    page = opened("run")
    assert (
        page.title().startswith("<b>t")
        and page.locator("script").count() == 1
        and not page.locator("img[src=x]").count()
    )
    assert all(
        "<img src=x" in page.locator(part).first.inner_text()
        for part in ("header", ".errors", "mark", ".ancestry .code", ".programs")
    )


@pytest.mark.parametrize(
    "task", ["autocorr-3", "erdos-overlap", "hadamard", "polyomino", "cache", "bin-packing", "contraction"]
)
def test_every_kind_of_built_in_task_has_a_picture(opened, task):
    api.search(task, generator="random", steps=0, out="run", param={"networks": 3} if task == "contraction" else {})
    assert opened("run").locator(".picture").count() == 1


def test_a_users_picture_is_drawn_and_its_failure_is_told(opened, guess, server):
    api.search(guess, endpoint=server.url, steps=1, out="run")
    (guess / "picture.py").write_text("def draw(figure, solution):\n    figure.subplots().bar(0, solution)")
    assert opened("run").locator(".picture").count() == 1
    (guess / "picture.py").write_text("def draw(figure): 1 / 0")
    assert "ZeroDivisionError" in opened("run").locator(".found").inner_text()
    shutil.rmtree(guess)
    assert "changed or gone" in opened("run").locator(".found").inner_text()
    assert "is not a page" in refusal("report", "run", "--out", "run/run.db")


def test_a_live_run_and_a_study(opened):
    with started(
        BIN / "upslope", "search", "--task", "hadamard", "--generator", "random", "--steps", 999, "--out", "run"
    ) as process:
        assert any(line.startswith("step 2") for line in process.stdout)
        assert "still running" in opened("run").locator("header").inner_text()
    Path("s.yaml").write_text("tasks: hadamard\nseeds: 2\narms: [random-edits, constants]\nsettings: {steps: 1}")
    upslope("study", "s.yaml", "--jobs", 1)
    page = opened("runs/s", 360)
    assert "4 of 4 runs" in page.inner_text("header") and "constants" in page.inner_text(".figures thead")
