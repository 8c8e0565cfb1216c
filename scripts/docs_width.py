"""Fails if a page of the rendered site is wider than a phone's screen or a laptop's, measured in Chromium.

A table or a block of code may scroll within the page. `scripts/with-tool chromium` names the browser.
"""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

WIDTHS = 390, 1280
# Chromium's own services do not go through a page's routes, so no name or address resolves but ours.
OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# With everything unfolded: the page's width, and the innermost element that reaches its right edge.
MEASURE = """() => {
  document.querySelectorAll("details").forEach(folded => folded.open = true);
  const width = document.documentElement.scrollWidth;
  if (width <= innerWidth) return [width, ""];
  const reach = element => element.getBoundingClientRect().left + element.scrollWidth;
  const cause = [...document.querySelectorAll("body *")].findLast(each => Math.abs(reach(each) - width) < 2);
  return [width, cause ? `<${cause.localName}> ${cause.textContent.trim().slice(0, 40)}` : ""];
}"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None: ...


@contextmanager
def browse(site: Path) -> Iterator[Page]:
    "A tab that can load the site, by relative addresses, and nothing else. The site's scripts need a server."
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=site))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    home = f"http://127.0.0.1:{server.server_port}/"
    with server, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(
                executable_path=os.environ["CHROMIUM"],
                chromium_sandbox=os.geteuid() != 0,  # as root, it does not start with one
                args=OFFLINE,
            )
            tab = browser.new_page(base_url=home, reduced_motion="reduce")
            tab.set_default_timeout(120_000)
            tab.route(re.compile(f"^(?!{re.escape(home)})"), lambda route: route.abort())
            yield tab
        finally:
            server.shutdown()


def problems(site: Path) -> Iterator[str]:
    "Each page that is too wide, with the likely cause."
    with browse(site) as tab:
        for number, path in enumerate(sorted(site.rglob("*.html"))):
            tab.goto(name := path.relative_to(site).as_posix())
            for screen in WIDTHS[:: -1 if number % 2 else 1]:  # which saves every other resize
                tab.set_viewport_size({"width": screen, "height": 800})
                width, cause = tab.evaluate(MEASURE)
                if width > screen:
                    yield f"{name}: {width} px wide on a screen of {screen}: {cause!r}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(__file__).resolve().parents[1] / "_docs")) or None)
