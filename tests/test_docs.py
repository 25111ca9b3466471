"""Every Python snippet in the docs runs, a page at a time; so does every example."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import gmmfast

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_links_resolve(page):
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for snippet in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(compile(snippet, str(page), "exec"), namespace)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_reference_names_everything_public():
    text, model = (ROOT / "docs/api.md").read_text(), gmmfast.GaussianMixture()
    ours = [c for c in type(model).__mro__ if c.__module__.startswith("gmmfast")]
    methods = [n for c in ours for n in vars(c) if not n.startswith(("_", "set_"))]
    for name in *gmmfast.__all__, *gmmfast.plot.__all__, *methods, *model.get_params():
        assert re.search(rf"`[\w.]*\b{name}\b", text), name


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (
            ["colour_segmentation.py", "out.png", "6"],
            r"gmmfast: .* log-likelihood per pixel [34]\.",
        ),
        (["anomaly_scoring.py"], r"flagged \d% of new benign rows and [89]\d%"),
        (["weighted_histogram.py"], "0.70, mean 10.0, sd 1.0\nweight 0.30, mean 14.0, sd 1.5"),
    ],
)
def test_examples(arguments, printed, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_path(ROOT / "examples" / arguments[0], run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)
