"""Training the network of a design."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.cli import main
from choicefit.data.options import Options
from choicefit.inference.batch import batches
from choicefit.model.trials import prepare
from choicefit.networks.designs import match
from choicefit.networks.views import padded, view_of
from choicefit.training.designs import Experiment
from choicefit.training.recipes import DESIGN_RECIPES, Recipe, Stage

TINY = Recipe(32, 1, 2, 2, Stage(250, 256, 4, 8000, 1e-2), coupling_width=8)
ONCE = Recipe(8, 1, 1, 2, Stage(1, 64, 4, 256, 1e-9), coupling_width=8)
DESIGN = {"stimulus": ["new", "old"]}


def test_the_command_trains_a_network_for_ratings_and_fits_with_it(tmp_path, monkeypatch):
    monkeypatch.setitem(DESIGN_RECIPES, "quick", TINY)
    monkeypatch.chdir(tmp_path)
    model = ["--family", "sdt", "-f", "mu ~ stimulus", "--responses", "1,2,3"]
    design = ["--factor", "stimulus=new,old"]
    assert main(["train", *model[1:], *design, "--trials", "50,70", "--device", "cpu"]) == 0
    card = json.loads((tmp_path / "sdt.json").read_text())
    assert card["accuracy"]["median_efficiency"] > 0.5
    assert (
        main(["simulate", *model, *design, "--trials=60", "--people=20", "--seed=1", "--out=t.csv"])
        == 0
    )
    for name, extra in ("ours", ["--network", "sdt.safetensors"]), ("usual", []):
        words = ["fit", "t.csv", *model, "--participant", "participant", "--seed", "1"]
        assert main([*words, *extra, "--out", name, "--draws", "1000"]) == 0
    ours, usual = (pd.read_csv(f"{name}/summary.csv") for name in ("ours", "usual"))
    assert ((ours["mean"] - usual["mean"]) / usual["sd"]).abs().max() < 0.2
    assert pd.read_csv("ours/checks.csv").note.str.contains("general").sum() <= 4


@pytest.mark.parametrize("family", ["ddm", "sdt"])
def test_training_and_fits_describe_trials_alike(family):
    model = cf.Model(family, responses=[0, 1])
    options = Options(stimulus="stimulus", deadline=1.5 if family == "ddm" else None)
    table = pd.DataFrame({"stimulus": ["new"] * 30 + ["old"] * 60})
    experiment = Experiment.of(model, table, None, options, None)
    _, windows, cells = experiment.simulate(30, np.random.default_rng(3), "cpu")
    whole = view_of(model.family).whole
    trained_on = np.stack([whole(*trials, windows, 2) for trials in cells], 1)
    tables = [
        pd.DataFrame({"id": i, "stimulus": name, "response": response[i], "rt": rt[i]})
        for name, (response, rt) in zip(DESIGN["stimulus"], cells, strict=True)
        for i in range(len(rt))
    ]
    data = pd.concat(tables[::-1]).replace({"response": -1, "rt": np.inf}, np.nan)
    trials = prepare(model, data, Options(**vars(options) | {"participant": "id"}))
    card = experiment.layout.card(model, experiment.window)
    layout, cell = match(card, model, trials.rules, trials.factors, trials.responses)
    ((_, everyone),) = batches(None, layout, trials, cell, 100, 0)
    seen = whole(*padded(everyone.cells), everyone.cells.windows, 2).numpy()
    assert seen.reshape(trained_on.shape) == pytest.approx(trained_on, abs=1e-5)


def test_a_table_sets_each_cells_range_of_trials():
    table = pd.DataFrame({"id": np.repeat([1, 2], [100, 130]), "stimulus": "old"})
    table.loc[[*range(30), *range(100, 140)], "stimulus"] = "new"
    model = cf.Model("ddm", "v ~ stimulus")
    experiment = Experiment.of(model, table, None, Options(participant="id"), None)
    assert experiment.layout.trials.tolist() == [[24, 40], [56, 90]]
    sizes = np.array([experiment._sizes(np.random.default_rng(i)) for i in range(300)])
    assert [sizes.min(axis=0).tolist(), sizes.max(axis=0).tolist()] == [[24, 56], [40, 90]]


def test_a_formula_in_another_order_gets_the_same_draws(tmp_path):
    """Its cells and its values are numbered otherwise, so the network's must be matched to them."""
    design = {"stimulus": ["new", "old"], "task": ["a", "b", "c"], "dose": [1, 2]}
    first, second = (
        cf.Model(
            "sdt", "mu ~ stimulus", formula, "sd[stimulus=old] ~ linear(dose)", responses=[0, 1]
        )
        for formula in ("c ~ task * C(dose)", "c ~ C(dose) * task")
    )
    path = tmp_path / "net.safetensors"
    cf.train(
        first,
        path,
        design=design,
        recipe=replace(ONCE, posterior=Stage(9, 64, 4, 256, 0.1)),
        designs=1,
    )
    data = cf.simulate(first, "prior", design, trials=90, seed=1)
    with warnings.catch_warnings(action="ignore"):
        fits = [cf.fit(x, data, network=path, method="npe", seed=1) for x in (first, second)]
    one, other = (fit.draws() for fit in fits)
    assert np.allclose(one["c[task=b, dose=1]"], other["c[dose=1, task=b]"])
    assert fits[0].checks.loglik[0] == pytest.approx(fits[1].checks.loglik[0])


def test_cells_may_differ_only_in_their_correct_response():
    model, options = cf.Model("lba", "v ~ match", responses=[*"abc"]), Options(stimulus="stimulus")
    experiment = Experiment.of(model, {"stimulus": [*"abc"]}, 20, options, None)
    data = pd.DataFrame({"stimulus": [*"cab"], "response": [*"abc"], "rt": [0.5, 0.6, 0.7]})
    trials, card = prepare(model, data, options), experiment.layout.card(model, experiment.window)
    assert match(card, model, trials.rules, trials.factors, trials.responses)[1].tolist() == [
        2,
        0,
        1,
    ]


def test_it_is_trained_further_only_for_the_same_model(tmp_path):
    model, first = cf.Model("sdt", "mu ~ stimulus", responses=[0, 1]), tmp_path / "a.safetensors"
    how = {"design": DESIGN, "recipe": ONCE, "designs": 1, "quiet": True}
    cf.train(model, first, **how)
    card = cf.train(model, tmp_path / "b.safetensors", start=first, trials=(60, 150), **how)
    assert card["earlier"]["losses"] and card["design"]["trials"]["stimulus=new"] == [60, 150]
    other = cf.Model("sdt", "mu ~ stimulus", responses=[0, 1], priors={"c": "norm(0, 1)"})
    with pytest.raises(cf.InputError, match="another model or design"):
        cf.train(other, tmp_path / "c.safetensors", start=first, **how)
    with pytest.raises(cf.InputError, match="another training prior"):
        cf.train("sdt", tmp_path / "c.safetensors", start=first)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("ddm", {"design": DESIGN}, "give a model"),
        (cf.Model("ddm"), {"trials": (120, 80)}, "most trials"),
        (cf.Model("ddm"), {"trials": (2, 80)}, "fewest trials must be a whole number from 8"),
        (cf.Model("ddm"), {"trials": (20, 40, 80)}, "fewest, most"),
        (cf.Model("ddm", "v ~ stimulus"), {}, "stimulus"),
        (cf.Model("ddm", "v ~ linear(x)"), {"design": {"x": range(99)}}, "99 cells"),
        (cf.Model("ddm", "t0 = 5"), {"rt_range": (0, 0.01)}, "hardly ever"),
    ],
)
def test_bad_arguments_are_explained(subject, options, message, tmp_path):
    with pytest.raises(cf.InputError, match=message):
        cf.train(subject, tmp_path / "net.safetensors", **options)
    assert not [*tmp_path.iterdir()]
