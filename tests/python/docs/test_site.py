"The scripts behind `make docs`, on small made-up sites."

import importlib
import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


def problems(script, folder, body="", readme="", code="x = 1", indexed=("a.html", "b.html")):
    site = folder / "_docs"
    site.mkdir()
    (site / "a.html").write_text(f"<main>{body}</main>")
    (site / "b.html").write_text('<main><h2 id="here">Here</h2></main>')
    (site / "search.json").write_text(json.dumps([{"href": name} for name in indexed]))
    (folder / "nbs").mkdir()
    (folder / "nbs" / "01_b.ipynb").write_text(json.dumps({"cells": [{"source": code, "outputs": []}]}))
    (folder / "README.md").write_text(readme)
    return list(script("docs_check").problems(site, folder / "README.md"))


def test_a_sound_site_passes(script, tmp_path):
    body = '<a href="b.html#here">b</a> <a href="https://example.org/x">out</a>'
    body += "<code>#| gpu</code> <pre>a **b</pre>"
    assert problems(script, tmp_path, body, "[b](nbs/01_b.ipynb#here)") == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"body": '<a href="c.html">c</a>'}, "c.html does not exist"),
        ({"body": '<a href="../README.md">out of the site</a>'}, "does not exist"),
        ({"body": '<a href="b.html#there">b</a>'}, "no anchor"),
        ({"body": '<img src="plot.png">'}, "plot.png does not exist"),
        ({"body": "<pre>#| export\nx = 1</pre>"}, "raw directive"),
        ({"body": "<p>::: {.definition}</p>"}, "raw markup"),
        ({"body": '<div class="cell-output"><pre>' + "1\n" * 46 + "</pre></div>"}, "wall of output"),
        (
            {"body": '<div class="cell-output"><table>' + "<tr></tr>" * 46 + "</table></div>"},
            "wall of output",
        ),
        ({"body": '<div class="cell-output cell-output-stderr"><pre>oh</pre></div>'}, "stored warning"),
        ({"body": '<div class="cell-output"><pre>&lt;Figure size 1x1&gt;</pre></div>'}, "picture"),
        ({"readme": "[c](nbs/c.ipynb)"}, "README.md: nbs/c.ipynb does not exist"),
        ({"readme": "[b](nbs/01_b.ipynb#there)"}, "no anchor"),
        ({"code": "result.plot();"}, "no stored output"),
        ({"indexed": ["a.html"]}, "b.html: not in the search index"),
    ],
)
def test_each_fault_is_found(script, tmp_path, fault, message):
    (found,) = problems(script, tmp_path, **fault)
    assert message in found


def tree(folder, *names):
    for name in names:
        (path := folder / f"{name}.ipynb").parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        (path.parent / "_metadata.yml").write_text(f"section: {path.parent.name.upper()}")
    return folder


def test_a_folder_stands_where_its_lowest_number_puts_it(script, tmp_path):
    nbs = tree(tmp_path, "a/100_x", "b/30_z", "b/9_y", "b/c/20_w", "index")
    inner = {"section": "C", "contents": ["b/c/20_w.ipynb"]}
    assert script("docs_sidebar").contents(nbs) == [
        "index.ipynb",
        {"section": "B", "contents": ["b/9_y.ipynb", inner, "b/30_z.ipynb"]},
        {"section": "A", "contents": ["a/100_x.ipynb"]},
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1_x", "b/01_y"], "2 notebooks have the number 1"),
        (["1_x", "2_x"], "2 notebooks would become x.html"),
        (["x"], "x.ipynb needs a number"),
        ([f"a/{n}_x{n}" for n in range(21)], "21 notebooks are too many for the folder a"),
    ],
)
def test_a_tree_out_of_order_is_refused(script, tmp_path, names, message):
    with pytest.raises(ValueError, match=message):
        script("docs_sidebar").pages(tree(tmp_path, *names))


@pytest.mark.parametrize(
    "name", ["ma_transformer", *(f"ma_transformer.{x}" for x in ("data", "blocks", "research"))]
)
def test_the_reference_has_every_public_name(script, name):
    assert f"<!-- reference: {name} -->" in (ROOT / "nbs/guide/075_reference.ipynb").read_text()
    headings = re.findall(r"^## `(\w+)`", script("docs_reference").reference(name), re.MULTILINE)
    assert sorted(headings) == sorted(importlib.import_module(name).__all__)


def test_the_reference_shows_defaults_by_value_and_inherited_members(script):
    text = script("docs_reference").reference("ma_transformer")
    assert "max_cache: int = 1048576" in text and "def is_causal(" in text and "class Backtest" in text
    assert "def key_ranges(" not in text and "network: Network" not in text  # no underscore, but internal


def test_a_docstrings_arguments_become_a_definition_list(script):
    docstring = "Does it.\n\nParameters\n----------\na : int\n    One,\n    two.\n**options\n    More."
    expected = "Does it.\n\n**Parameters**\n\n`a : int`\n:   One,\n    two.\n\n`**options`\n:   More.\n"
    assert script("docs_definitions")._markdown(docstring) == expected


def test_a_command_is_shown_by_its_options(script):
    options = script("docs_reference").options
    assert "| `--out` | required |" in options("run") and "| `--latency` | `1ms` |" in options("run")
    assert options("main") == ""
