"""Writes the site's search index, which nbs/site.html ranks.

Quarto's own leaves out a page's summary and the tables before its first heading, has no entry for a method,
and is filled with the folded source.
"""

import html
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, SoupStrainer, Tag

BLOCKS = ["p", "li", "dt", "dd", "td", "th", "pre", "div"]


def _text(element: Tag | None) -> str:
    return " ".join(element.get_text().split()) if element else ""


def entries(address: str, source: str) -> Iterator[dict[str, Any]]:
    "An entry for the top of a page, and one for each of its sections."
    page = BeautifulSoup(source, "html.parser", parse_only=SoupStrainer("main"))
    title, internal = _text(page.h1), bool(page.select(".internal"))
    crumbs = [_text(crumb) for crumb in page.select(".breadcrumb-item")]
    for unread in page.select("h1.title, nav, details, script, style, annotation, .internal"):
        unread.extract()
    for block in page.find_all(BLOCKS):
        block.append(" ")
    parts = []
    for section in reversed(page.select("section[id]")):  # inner ones first, so each keeps only its own text
        heading = section.find(["h1", "h2", "h3", "h4"])
        parts.append((f"{address}#{section['id']}", _text(heading and heading.extract()), section.extract()))
    for href, heading, body in [(address, "", page), *reversed(parts)]:
        yield {
            "href": href,
            "title": title + " (internal)" * internal,
            "section": heading,
            "text": html.escape(_text(body), quote=False),
            "crumbs": crumbs,
            "weight": 0.4 if internal else 1.5 if address.startswith("guide/") else 1,
        }


def write_index(site: Path) -> None:
    "Replaces search.json."
    pages = {path.relative_to(site).as_posix(): path.read_text() for path in sorted(site.rglob("*.html"))}
    index = [entry for address, source in pages.items() for entry in entries(address, source)]
    (site / "search.json").write_text(json.dumps(index))
