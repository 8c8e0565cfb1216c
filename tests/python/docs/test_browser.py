"The check of a page's width, the search and the enlarged pictures, on small made-up sites in Chromium."

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture
def width(script, monkeypatch):
    "scripts/docs_width.py, with the machine's browser or the one that `make docs` has unpacked."
    browser = shutil.which(os.environ.get("CHROMIUM", "chromium")) or ROOT / ".tools/chromium/browser"
    if not Path(browser).exists():
        pytest.skip("needs Chromium")
    monkeypatch.setenv("CHROMIUM", str(browser))
    return script("docs_width")


def test_a_page_wider_than_either_screen_is_reported(width, tmp_path):
    box = '<div style="width: {}px">box</div>'.format
    pages = {
        "fits": box(390),
        "folded": f"<details>{box(391)}</details>",
        "scrolls": f'<div style="overflow-x: auto">{box(2000)}</div>',
        "wide": box(1281),
    }
    for name, body in pages.items():
        (tmp_path / f"{name}.html").write_text(f'<!doctype html><body style="margin: 0">{body}')
    assert sorted(width.problems(tmp_path)) == [
        "folded.html: 391 px wide on a screen of 390: '<div> box'",
        "wide.html: 1281 px wide on a screen of 1280: '<div> box'",
        "wide.html: 1281 px wide on a screen of 390: '<div> box'",
    ]


def test_a_page_can_reach_no_other_server(width, tmp_path):
    (tmp_path / "a.html").touch()
    reaches = "url => fetch(url, {mode: 'no-cors'}).then(() => true, () => false)"
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other,
        width.browse(tmp_path) as tab,
    ):
        threading.Thread(target=other.serve_forever, daemon=True).start()
        tab.goto("a.html")
        found = [tab.evaluate(reaches, url) for url in (tab.url, f"http://127.0.0.1:{other.server_port}/")]
        other.shutdown()
    assert found == [True, False]


def test_search_ranks_a_name_first_and_internals_last_and_a_picture_opens(script, width, tmp_path):
    section = '<section id="{0}"><h2>{0}</h2><p>{1}</p></section>'.format
    pages = {
        "a": '<p class="internal"></p><p>The names of a CSV column.</p>',
        "b": "<table><tr><td>CSV</td><td>name each column</td></tr></table><details>folded</details>",
        "c": section("mt.backtest_all", "mt.backtest, mt.backtest") + section("mt.backtest", "A basis point"),
    }
    for name, body in pages.items():
        (tmp_path / f"{name}.html").write_text(f'<main><h1 class="title">{name}</h1>{body}</main>')
    script("docs_search").write_index(tmp_path)
    picture = '<main><img width="9" height="9"></main>'
    (tmp_path / "page.html").write_text(picture + (ROOT / "nbs/site.html").read_text())
    search = """async query => {
      const index = new Fuse();
      (await (await fetch("search.json")).json()).forEach(entry => index.add(entry));
      return index.search(query, {limit: 9}).map(found => found.item.href);
    }"""
    with width.browse(tmp_path) as tab:
        tab.goto("page.html")
        assert tab.evaluate(search, "mt.backtest") == ["c.html#mt.backtest", "c.html#mt.backtest_all"]
        assert tab.evaluate(search, "csv column names") == ["b.html", "a.html"]
        assert tab.evaluate(search, "Basis points") == ["c.html#mt.backtest"]
        assert tab.evaluate(search, "folded") == tab.evaluate(search, " ") == []
        tab.click("main img")
        tab.click("dialog[open]")
        tab.wait_for_selector("dialog", state="detached")
