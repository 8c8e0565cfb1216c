"""Renders the pages that nbdev has prepared in _proc/ to _docs/.

Quarto uses one core, and two of it cannot share a project. So each core renders folders in a copy of its own.
"""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from docs_search import write_index

ROOT = Path(__file__).resolve().parents[1]
MOST_WORKERS, HOME = 4, "index.ipynb"


def render(project: Path, site: Path) -> None:
    "Replaces `site`."
    sizes = {
        part.name: len(list(part.rglob("*.ipynb"))) + part.match("*.ipynb") for part in project.iterdir()
    }
    waiting = iter(sorted(filter(sizes.get, sizes), key=sizes.get, reverse=True))

    def work(folder: Path) -> Path:
        copy, home = shutil.copytree(project, folder / "project"), False
        own_cache = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        for part in waiting:
            print(f"Rendering {part}", flush=True)
            command = ["quarto", "render", part, "--no-cache", "--log-level", "warning"]
            subprocess.run(command, cwd=copy, env=own_cache, check=True)
            home = home or part == HOME
        if not home:  # Quarto wrote a redirect in its place, which must not replace the page
            (copy / site.name / "index.html").unlink(missing_ok=True)
        return copy / site.name

    shutil.rmtree(site, ignore_errors=True)
    workers = min(os.cpu_count() or 1, MOST_WORKERS)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as pool:
        for rendered in list(pool.map(work, (Path(scratch, str(number)) for number in range(workers)))):
            shutil.copytree(rendered, site, dirs_exist_ok=True)
    write_index(site)


if __name__ == "__main__":
    render(ROOT / "_proc", ROOT / "_docs")
