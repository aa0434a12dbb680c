import re
from pathlib import Path

from helpers import ROOT, chat_server

from upslope import api

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]


def prose(page):
    return re.sub(r"^(`{3,}).*?^\1$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_every_file_that_is_named_exists():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
        named = re.findall(r"`((?:rl|envs|buffers|tests|benchmarks)/[\w/.-]*)`", prose(page))
        broken += [(page.name, name) for name in named if not (ROOT / name).exists()]
    assert not broken


def test_the_example_prompt_is_the_real_one_and_its_reply_gets_that_score():
    section = (ROOT / "docs/how-it-works.md").read_text().partition("## A prompt and its reply")[2]
    prompt, reply = re.findall(r"^````text\n(.*?)\n````$", section, re.M | re.S)[:2]
    with chat_server(lambda body: reply) as server:
        summary = api.search("autocorr-3", endpoint=server.url, seed=1, timeout=10, parents=8, steps=1, out=Path("run"))
    assert [{"role": "user", "content": prompt}] in [request["messages"] for request in server.requests]
    assert f"scores {summary['best_score']:.4f}" in section and summary["best_score"] < summary["seed_score"]
