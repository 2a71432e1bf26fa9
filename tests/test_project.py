"""The manual's examples, and the direction of imports."""

import ast
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from choicefit.analysis.demo import experiment
from choicefit.cli import main
from choicefit.families import FAMILIES
from choicefit.model.model import Model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = ["cli", "commands", "fitting", "analysis", "estimation", "results", "training"]
LAYERS += ["hierarchy", "inference", "networks", "model", "data", "families", "likelihoods"]
LAYERS += ["simulators", "samplers", "compiled", "files", "errors"]
EXAMPLES = [
    pytest.param("\n".join(blocks), id=page.name)
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    pd.concat(experiment(i).assign(id=i) for i in (1, 2)).to_csv(
        tmp_path / "trials.csv", index=False
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("code", EXAMPLES)
def test_python_examples_run(code, folder):
    names = {}
    exec(code, names)
    assert "cf" in names and ("fit" not in names or names["fit"].checks.ok.all())


def test_the_readmes_command_runs(folder):
    line = re.search(r"^choicefit (fit .*)", PAGES[0].read_text("utf-8").replace("\\\n", ""), re.M)
    assert main(shlex.split(line[1])) == 0
    assert pd.read_csv(folder / "results" / "checks.csv").ok.all()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_manual_lists_the_declared_priors(family):
    pages = {"ddm": "ddm.md", "lba": "accumulators.md", "race": "accumulators.md"}
    pages["rtcon"] = "rtcon.md"
    page = ROOT / "docs" / pages.get(family, "ratings.md")
    model = Model(family)
    for p in model.family.parameters:
        row = rf"^\| `{p.name}` .*`{re.escape(str(model.priors[p.name]))}`"
        assert re.search(row, page.read_text("utf-8"), re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_imports_run_down_the_layers():
    for path in (ROOT / "choicefit").rglob("*.py"):
        layer = path.relative_to(ROOT / "choicefit").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if layer in LAYERS and isinstance(node, ast.ImportFrom) and "choicefit." in node.module:
                assert LAYERS.index(node.module.split(".")[1]) >= LAYERS.index(layer), path


def test_text_is_read_and_written_with_an_explicit_encoding():
    """The default differs on Windows. Ruff's rule for this misses paths that it cannot infer."""
    arguments_to_encoding = {"read_text": 1, "write_text": 2, "open": 4}
    for folder in ("choicefit", "examples", "benchmarks"):
        for path in (ROOT / folder).rglob("*.py"):
            for call in ast.walk(ast.parse(path.read_text("utf-8"))):
                if not isinstance(call, ast.Call):
                    continue
                name, source = ast.unparse(call.func).rpartition(".")[2], ast.unparse(call)
                if ".open(" in source and call.args and not isinstance(call.args[0], ast.Constant):
                    continue  # not a path's method, but an archive's, which gives bytes
                if len(call.args) < arguments_to_encoding.get(name, 0) or "text=True" in source:
                    assert re.search(r"encoding=|'[rwax]\+?b'", source), f"{path}: {source}"


def test_each_familys_kernels_have_names_of_their_own():
    """Cached code from different processes is told apart by name alone."""
    timed = [family for family in FAMILIES.values() if family.timed]
    for kernels in (
        [x.likelihood.later_than for x in timed],
        [x.simulator._fill_trials for x in timed],
    ):
        assert len({kernel.py_func.__qualname__ for kernel in kernels}) == len(timed)
