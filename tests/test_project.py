"""The manual and the docstrings, and the direction of imports."""

import ast
import graphlib
import inspect
import pkgutil
import re
import shlex
import tomllib
from functools import cache, cached_property
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import choicefit as cf
from choicefit.cli import main
from choicefit.demo import recognition_trials
from choicefit.families import FAMILIES
from choicefit.model.model import Model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = ["__main__", "cli", "commands", "demo", "__init__", "fitting", "analysis", "estimation"]
LAYERS += ["results", "training", "hierarchy", "inference", "networks", "model", "data"]
LAYERS += ["families", "likelihoods", "simulators", "samplers", "compiled", "gpu"]
LAYERS += ["files", "errors"]
EXAMPLES = [
    pytest.param("\n".join(blocks), id=page.name)
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]
SITE = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]
# The entries of the API reference. Those with options list no methods for users.
API = re.findall(r"^::: (\S+)(\n +options:)?", (ROOT / "docs/api.md").read_text("utf-8"), re.M)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    pd.concat(recognition_trials(i).assign(id=i) for i in (1, 2)).to_csv(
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
    pages |= {name: f"{name}.md" for name in ("rtcon", "rtcon2", "lca", "levy")}
    pages |= dict.fromkeys(("gddm", "angle"), "collapsing.md")
    pages |= dict.fromkeys(("dmc", "ssp"), "conflict.md")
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
        top = target.resolve().relative_to(ROOT.resolve()).parts[0]
        assert f"!/{top}" in SITE["exclude_docs"], f"{file} is not a part of the site"
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_every_page_is_in_the_sites_navigation():
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES]
    assert [path for path in paths if path not in str(SITE["nav"])] == []


def test_the_api_reference_has_every_public_name_and_what_it_returns():
    listed = [pkgutil.resolve_name(name) for name, _ in API]
    for name in cf.__all__:
        public = getattr(cf, name)
        assert public in listed, name
        result = getattr(public, "__annotations__", {}).get("return")
        is_ours = inspect.isclass(result) and result.__module__.startswith("choicefit")
        if is_ours and not issubclass(result, Figure):
            assert result in listed, f"the result of {name}"


def omissions(function, has_arguments=True, has_result=True):
    """What a function's or a class's docstring lacks."""
    text = inspect.getdoc(function) or ""
    lacking = [] if re.search(r"^Examples:\n(.*\n)*?    >>> ", text, re.M) else ["an example"]
    if has_arguments:
        arguments = re.search(r"^Args:\n(( .*\n|\n)*)", text + "\n", re.M)
        described = re.findall(
            r"^    \**(\w+)(?: \(.*?\))?:", arguments[1] if arguments else "", re.M
        )
        lacking += sorted(inspect.signature(function).parameters.keys() - {"self", *described})
    if has_result and function.__annotations__["return"] is not None and "\nReturns:\n" not in text:
        lacking.append("its result")
    return lacking


@pytest.mark.parametrize("name", [name for name, options in API if not options])
def test_docstrings_have_arguments_result_and_example(name):
    """That the examples run is tested by `--doctest-modules`."""
    public = pkgutil.resolve_name(name)
    if not inspect.isclass(public):
        assert omissions(public) == []
        return
    lacking = {}
    if public.__name__ in cf.__all__:
        made_by_users = public not in (cf.Fit, cf.InputError)
        lacking[name] = omissions(public, has_arguments=made_by_users, has_result=False)
    ours = [base for base in public.__mro__ if base.__module__.startswith("choicefit")]
    for member in {x for base in ours for x in vars(base) if not x.startswith("_")}:
        value = getattr(public, member)
        if isinstance(value, property | cached_property):
            lacking[member] = omissions(value, has_arguments=False, has_result=False)
        elif inspect.isroutine(value):
            lacking[member] = omissions(value)
    assert {member: missing for member, missing in lacking.items() if missing} == {}


@cache
def import_graph():
    """The modules that each module imports anywhere: also in functions, and for types alone."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "choicefit").rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else node.module for name in names}
    return {module: imported & files.keys() for module, imported in graph.items()}


def layer(module):
    return [*module.split("."), "__init__"][1]


def test_imports_run_down_the_layers():
    pairs = [(module, x) for module, imported in import_graph().items() for x in imported]
    assert [(a, b) for a, b in pairs if LAYERS.index(layer(b)) < LAYERS.index(layer(a))] == []


def test_imports_have_no_cycle():
    graphlib.TopologicalSorter(import_graph()).prepare()  # its error lists the cycle


def test_samplers_import_nothing_of_the_model():
    graph = import_graph()
    imported = {layer(x) for module in graph if layer(module) == "samplers" for x in graph[module]}
    assert imported <= {"samplers", "compiled", "errors"}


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
        {x.likelihood._later_than for x in timed if x.likelihood},  # diffusions share theirs
        [x.simulator._fill_trials for x in timed],
    ):
        assert len({kernel.py_func.__qualname__ for kernel in kernels}) == len(kernels)
