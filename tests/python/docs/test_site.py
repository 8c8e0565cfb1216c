"The scripts behind `make docs`, on small made-up sites."

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


def problems(script, folder, body="", readme="", code="x = 1", prose=""):
    site = folder / "_docs"
    site.mkdir()
    (site / "a.html").write_text(f"<main>{body}</main>")
    (site / "b.html").write_text('<main><h2 id="here">Here</h2></main>')
    (folder / "nbs").mkdir()
    cells = [{"cell_type": "code", "source": code, "outputs": []}, {"cell_type": "markdown", "source": prose}]
    (folder / "nbs" / "01_b.ipynb").write_text(json.dumps({"cells": cells}))
    (folder / "README.md").write_text(readme)
    return list(script("docs_check").problems(site, folder / "README.md"))


def test_a_sound_site_passes(script, tmp_path):
    body = '<a href="b.html#here">b</a> <a href="https://example.org/x">out</a>'
    body += "<code>#| gpu</code> <pre>a **b</pre>"
    prose = "`{.python}`, $x^{.a}$ and {0.5, 1}\n\n```cpp\nTick{.time = 1};\n```"
    assert problems(script, tmp_path, body, "[b](nbs/01_b.ipynb#here)", prose=prose) == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"body": '<a href="c.html">c</a>'}, "c.html does not exist"),
        ({"body": '<a href="../README.md">out of the site</a>'}, "does not exist"),
        ({"body": '<a href="b.html#there">b</a>'}, "no anchor"),
        ({"body": '<img src="plot.png">'}, "plot.png does not exist"),
        ({"body": '<meta http-equiv="refresh" content="0;URL=b.html">'}, "a redirect"),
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
        ({"prose": "Mind:\n\n::: callout-note\nThis.\n:::"}, "JupyterLab shows raw: '::: callout-note'"),
        ({"prose": "## Costs {#costs}"}, "JupyterLab shows raw"),
        ({"prose": "![](a.png){width=50%}"}, "JupyterLab shows raw"),
        ({"prose": "{{< include a.md >}}"}, "JupyterLab shows raw"),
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


def test_a_folder_with_an_empty_name_is_no_section(script, tmp_path):
    nbs = tree(tmp_path, "a/1_x", "a/b/2_y")
    (nbs / "a" / "_metadata.yml").write_text('section: ""')
    inner = {"section": "B", "contents": ["a/b/2_y.ipynb"]}
    assert script("docs_sidebar").contents(nbs) == ["a/1_x.ipynb", inner]


@pytest.mark.parametrize(
    ("page", "internal"),
    [
        ("train/*_ridge", True),
        ("readers/tables/*_encoding", True),
        ("train/*_fit", False),  # a public function
        ("trading/*_results", False),  # the class of a result
        ("cli/*_run", False),  # a command
        ("data/*_schema", False),  # promised by a link
        ("tutorials/*_backtest", False),  # no module
    ],
)
def test_a_module_that_defines_nothing_promised_is_internal(script, page, internal):
    (path,) = (ROOT / "nbs").glob(f"{page}.ipynb")
    assert script("docs_public").is_internal(path) == internal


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


def test_the_reference_has_every_public_name_and_method(script):
    public = script("docs_public")
    modules = re.findall(r"<!-- reference: (\S+) -->", public.REFERENCE.read_text())
    text = "".join(map(script("docs_reference").reference, modules))
    headings = re.findall(r"^###? `([\w.]+)`", text, re.MULTILINE)
    assert len(headings) == len(set(headings))
    assert {name for name, called in public.PROMISED.items() if called} - set(headings) == set()
    assert {"mt.Forecaster", "Backtest", "Modes"} <= set(headings) <= set(public.PROMISED)


def test_the_reference_shows_defaults_by_value_and_inherited_members(script):
    text = script("docs_reference").reference("ma_transformer")
    assert "max_cache: int = 1048576" in text and "def is_causal(" in text and "](#Backtest)" in text
    assert "def key_ranges(" not in text and "network: Network" not in text  # no underscore, but internal


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("a\n    One,\n    two.\n**options\n    More.", "`a`\n:   One,\n    two.\n\n`**options`\n:   More."),
        ("a : list[int]\n    One.", "`a`\n:   [list\\[int\\]]{.kind} One."),
        ("a\n    One.\n\n    Two.", "`a`\n:   One.\n\n    Two."),
        ("a\n    Has:\n    - `b`: one\n    - `c`: two", "`a`\n:   Has:\n\n    - `b`: one\n    - `c`: two"),
        ("a\n    Columns.\n\n    b\n        One.", "`a`\n:   Columns.\n\n    `b`\n    :   One."),
    ],
)
def test_a_docstrings_entries_become_a_definition_list(script, entries, expected):
    markdown = script("docs_definitions")._markdown(f"Does it.\n\nReturns\n-------\n{entries}")
    assert markdown == f"Does it.\n\n**Returns**\n\n{expected}"


def test_a_command_is_shown_by_its_options(script):
    options = script("docs_reference").options
    assert "| `--out` | required |" in options("run") and "| `--latency` | `1ms` |" in options("run")
    assert options("main") == ""
