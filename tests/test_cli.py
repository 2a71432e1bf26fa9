import inspect
import subprocess
import sys

import pandas as pd
import pytest
from scipy.stats import gamma

import choicefit as cf
from choicefit.cli import main

from helpers import two_stimuli


@pytest.fixture
def trials(tmp_path):
    data = two_stimuli(80).assign(id="=SUM(A1)", response=lambda d: 2 * d.response - 1)
    data.to_csv(tmp_path / "trials.csv", index=False)
    return str(tmp_path / "trials.csv")


def test_the_demo_sets_estimates_beside_the_truth(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    row = next(line for line in printed.splitlines() if "emphasis=speed" in line)
    truth, mean, sd = map(float, row.split()[2:5])
    assert truth == 1.1 and abs(mean - truth) < 3 * sd and "All checks passed" in printed


def test_fit_writes_what_the_function_returns(trials, tmp_path, capsys):
    out = tmp_path / "results"
    words = ["fit", trials, "-f", "v ~ stimulus", "--responses", "-1,1", "--participant", "id"]
    words += ["--prior", "a=gamma(4, scale=0.4)", "--seed", "3", "--out", str(out)]
    assert main(words) == 0
    assert "stimulus=old" in capsys.readouterr().out
    model = cf.Model("ddm", "v ~ stimulus", priors={"a": gamma(4, scale=0.4)})
    expected = cf.fit(model, trials, participant="id", seed=3).summary()
    written = pd.read_csv(out / "summary.csv")
    assert written["mean"].tolist() == pytest.approx(expected["mean"].tolist())
    assert set(written.participant) == {"'=SUM(A1)"}
    assert len(pd.read_csv(out / "draws.csv")) == 2000

    assert main(words) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main([*words, "--overwrite", "--method", "ml"]) == 0
    assert pd.read_csv(out / "checks.csv").method[0] == "ml"


def test_simulate_fit_compare_and_recover(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = 'family = "sdt"\nformulas = ["mu ~ item", "sd ~ item"]\nresponses = ["-", "?", "+"]\n'
    (tmp_path / "model.toml").write_text(text + '[priors]\nmu = "norm(1, 1)"')
    design = ["--model", "model.toml", "--factor", "item=new,old", "--seed", "1"]
    values = ["--set", "mu=1.5", "--set", "sd=2", "--set", "c=-0.5,1", "--people", "8"]
    assert main(["simulate", *design, *values, "--out", "t.csv"]) == 0
    assert main(["simulate", *design, *values, "--out", "t.csv"]) == 2
    assert set(pd.read_csv("t.csv").response) == {"'-", "?", "'+"}

    fit = ["fit", "t.csv", "--participant", "participant", "--hierarchical", "--seed", "1"]
    ratio = ["--derive", "ratio = sd[item=new] / sd[item=old]", "--sd-prior", "mu=expon(0, 0.5)"]
    assert main([*fit, "--model", "model.toml", *ratio, "--out", "unequal"]) == 0
    group = pd.read_csv("unequal/group.csv").query("parameter == 'ratio'").iloc[0]
    assert group.lower < 0.5 < group.upper and (tmp_path / "unequal/report.html").exists()
    equal = ["--family", "sdt", "--stimulus", "item", "--responses=-,?,+", "--out", "equal"]
    assert main([*fit, *equal, "--derive", "x = nothing"]) == 2  # but the fit is kept
    assert main(["compare", "equal", "free=unequal/fit.nc", "--out", "both"]) == 0
    assert "free has the best WAIC, clearly" in capsys.readouterr().out
    assert pd.read_csv("both/comparison.csv").model.tolist() == ["free", "equal"]

    study = ["--truths", "unequal/fit.nc", "-n", "4", "--trials", "20,40", "--out", "study"]
    assert main(["recover", *design, *study]) == 0
    assert pd.read_csv("study/summary.csv").trials.tolist() == [20] * 4 + [40] * 4
    assert (tmp_path / "study/report.html").exists()


def test_every_argument_of_fit_is_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    shown = capsys.readouterr().out
    for name in inspect.signature(cf.fit).parameters.keys() - {"data"}:
        assert f"--{name.replace('_', '-')} " in shown


@pytest.mark.parametrize(
    "words",
    [
        ["-f", "v ~ nothing"],
        ["--family", "dmm"],
        ["--prior", "v=open('x')"],
        ["--prior", "v=norm(x)"],
    ],
    ids=" ".join,
)
def test_bad_input_exits_2_without_a_traceback(trials, capsys, words):
    assert main(["fit", trials, *words]) == 2
    error = capsys.readouterr().err
    assert error.startswith("choicefit: ") and "Traceback" not in error


def test_the_command_imports_nothing_heavy_before_it_must():
    code = "import sys, choicefit.cli; print({'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
