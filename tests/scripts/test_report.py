"""The report, in a real browser."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from helpers import BIN, chat_server, guess_again, make_task, refusal, started, upslope, wait_for
from playwright.sync_api import expect, sync_playwright
from selenium import webdriver

from upslope import api

MARKUP = "</pre></script><img src=x onerror=alert(1)><script>document.title='lost'</script>"


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    found = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@contextmanager
def watched(folder):
    with started(BIN / "upslope", "report", folder, "--watch") as process:
        yield re.search(r"http\S+", process.stdout.readline())[0]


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
    page.fill("input", "TUNER")
    assert 0 < rows.count() == page.locator(".programs tbody tr", has_text="tuner").count()
    page.fill("input", "no such text")
    assert rows.count() == 0 and page.locator(".no-match").is_visible()
    scores = page.locator(".programs tbody td:first-child").all_text_contents()
    assert len(set(scores)) == len(scores) and "No model took part" in page.inner_text("main")
    assert "model" not in page.locator(".tag").all_inner_texts() and "Attempt 4." in page.inner_text(".errors")
    assert page.locator(".ancestry li > p").last.inner_text().count(page.inner_text(".score"))
    descriptions = page.eval_on_selector_all("img", "images => images.map(each => each.alt)")
    assert len(set(descriptions)) == len(descriptions)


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
    assert "4 of 4 runs" in page.inner_text("header") and "constants" in page.inner_text(".verdicts")
    assert page.evaluate(
        "[...document.querySelectorAll('.figures td')].every(td => td.getBoundingClientRect().right <= 360)"
    )
    assert not page.locator("img[alt*=tokens]").count()
    with watched("runs/s") as url:
        page.goto(url)
        page.click(".runs a >> nth=0")
        page.click(".attempts a >> nth=0")
        assert page.inner_text("h1").startswith("Attempt 1.")
        assert httpx2.get(f"{url}attempts?run=../s").status_code == 404


def test_a_watched_run_stays_current_and_can_be_browsed(browser, guess, server):
    page, settings = browser.new_page(), {"endpoint": server.url, "out": "run", "parents": 4, "samples": 16}
    api.search(guess, steps=1, **settings)
    with watched("run") as url:
        page.goto(url)
        page.click("text=The problem")
        api.hint("run", MARKUP)
        best = api.search(guess, steps=2, **settings)["best_score"]
        expect(page.locator(".interventions")).to_contain_text(MARKUP, timeout=120_000)
        expect(page.locator("header")).to_contain_text("2 steps", timeout=120_000)
        assert page.locator("pre", has_text="Guess.").first.is_visible()

        chart = page.locator(".charts figure").first
        chart.press("Home")
        assert chart.inner_text().strip() == "0.1 after 0 steps"
        chart.hover(position={"x": chart.bounding_box()["width"] - 15, "y": 30})
        assert chart.inner_text().strip() == f"{best:g} after 2 steps"

        page.fill(".filter", "no such text")
        page.click("text=Browse all attempts")
        expect(page.locator(".attempts tbody tr")).to_have_count(50)
        page.evaluate("history.back()")
        expect(page.locator(".filter")).to_have_count(1)
        page.wait_for_function(
            "() => !!document.querySelector('.filter').value != document.querySelector('.no-match').hidden"
        )

        page.goto(f"{url}attempts?status=invalid&text=%25")
        expect(page.locator(".no-match")).to_be_visible()
        page.fill("[name=text]", "")
        page.fill("[name=step]", "2")
        page.click("button")
        page.click(".attempts a >> nth=0")
        expect(page.locator("main")).to_contain_text("a number in [0, 1] is needed")
        name = page.inner_text("h1").split()[1]
        page.click(".ancestors a >> nth=-1")
        page.wait_for_function("name => !document.title.includes(name)", arg=name)
        expect(page.locator(".children a").first).to_contain_text(".")

        assert httpx2.get(url, headers={"Host": "elsewhere.example"}).status_code == 403
        assert httpx2.post(url).status_code == 501 and httpx2.get(f"{url}run.db").status_code == 404


def test_a_watched_suite_works_in_firefox_too(guess, server):
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location, service = (
        installed("firefox-esr", "firefox"),
        webdriver.FirefoxService(installed("geckodriver")),
    )
    settings = {"task": [guess, make_task(Path("other"))], "endpoint": server.url, "out": "run"}
    api.search(steps=1, **settings)
    with watched("run") as url, webdriver.Firefox(options, service) as firefox:

        def find(selector):
            return firefox.find_element("css selector", selector)

        firefox.implicitly_wait(30)
        firefox.get(url)
        api.search(steps=2, **settings)
        wait_for(lambda: "2 steps" in firefox.execute_script("return document.body.innerText"))
        find(".charts figure").send_keys(webdriver.Keys.HOME)
        assert find(".charts figcaption").text == "0.1 after 0 steps"
        find(".filter").send_keys("no such text")
        find("a[href*='task=other']").click()
        find(".attempts a").click()
        assert find(".ancestors a").text == "0.1.0"
        firefox.back()
        firefox.back()
        wait_for(lambda: bool(find(".filter").get_property("value")) == find(".no-match").is_displayed(), 10)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(opened, scheme):
    api.search("circle-packing", generator="random", steps=1, out="run")
    (page := opened("run")).emulate_media(color_scheme=scheme)
    pairs = page.evaluate("""() => [...document.querySelectorAll('main *')]
      .filter(each => each.textContent.trim()).map(each => {
        let behind = each;
        while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') behind = behind.parentElement;
        return [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor]})""")

    def luminance(colour):
        parts = [(int(part) / 255) ** 2.2 for part in re.findall(r"\d+", colour)[:3]]
        return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05

    assert (luminance(pairs[0][1]) < 0.5) == (scheme == "dark")
    assert not {tuple(pair) for pair in pairs if max(map(luminance, pair)) / min(map(luminance, pair)) < 4.5}
