import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sbi.neural_nets.estimators import ConditionalDensityEstimator

import choicefit as cf
from choicefit.families import FAMILIES, get_family
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.true_values import draw_trials
from choicefit.networks import features, storage
from choicefit.networks.estimator import CellEstimator
from choicefit.networks.evaluation import Density
from choicefit.networks.neural_likelihood import NeuralLikelihood, quadrature_nodes
from choicefit.networks.posterior import PosteriorNetwork, Sizes
from choicefit.networks.views import binomials
from choicefit.training.assessment import assess
from choicefit.training.objectives import NPELoss

from helpers import DIFFUSIONS, TIMED

FAMILY = get_family("ddm")
SHIPPED = {name: get_family(name) for name in ("ddm", "lba", "race", "sdt")}
OTHERS = {name: get_family(name) for name in ("lca", "levy")}
for name, counts in {"rtcon": (4, 6), "rtcon2": (4, 6), "lba": (3, 4), "race": (3, 4)}.items():
    OTHERS |= {f"{name}-{count}": get_family(name).sized(count) for count in counts}


@pytest.fixture(scope="module")
def cells():
    return NPELoss(FAMILY, None).examples(3000, np.random.default_rng(9), "cpu")


@pytest.fixture(scope="module")
def estimator():
    return CellEstimator(storage.shipped(FAMILY).network)


@pytest.mark.parametrize("family", SHIPPED.values(), ids=str)
def test_a_shipped_network_meets_its_bar_on_fresh_designs(family):
    assert assess(storage.shipped(family), family, 16, seed=123)["median_efficiency"] >= 0.5


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in DIFFUSIONS])
def test_every_family_has_a_network(name):
    assert storage.shipped(get_family(name))


@pytest.mark.parametrize(("name", "family"), (SHIPPED | OTHERS).items(), ids=str)
def test_a_shipped_card_describes_its_familys_training_prior(name, family):
    card = storage.shipped(family).card
    trained = family.training_family
    # The card has one axis for each parameter: its last.
    for parameter, axis in {trained.slots[slot].name: x for slot, x in trained.axes}.items():
        listed = card["prior"][parameter]
        assert (listed["mean"], listed["sd"]) == (axis.mean, axis.sd)
    assert {"recipe", "seed", "hardware", "accuracy"} < card.keys()
    assert json.loads((storage.PRETRAINED / f"{name}.json").read_text()) == card


def test_the_compiled_density_is_the_estimators():
    torch.manual_seed(0)
    estimator = CellEstimator(storage.shipped(SHIPPED["sdt"]).network)
    stopped, higher = np.random.default_rng(0).geometric(0.03, (2, 50)) - 1
    inputs = torch.from_numpy(binomials(stopped, higher, 0 * stopped).features)
    draws = 3 * estimator.sample(torch.Size([70]), inputs)
    compiled = Density.of(estimator.net, inputs.numpy())(draws.permute(1, 2, 0).double().numpy())
    assert pytest.approx(estimator.log_prob(draws, inputs).numpy(), abs=0.01) == compiled.T
    assert isinstance(estimator, ConditionalDensityEstimator)


def test_a_networks_density_is_that_of_its_draws():
    torch.manual_seed(0)
    network, inputs = (
        PosteriorNetwork(Sizes(3, 2, 8, 1, 3, 4)).requires_grad_(False),
        torch.ones(1, 3),
    )
    for weights in (network.couplings.last, network.head.weight):
        weights.mul_(6)
    grid = torch.cartesian_prod(*[torch.linspace(-15, 15, 400)] * 2)
    mass = network.log_prob(grid[:, None], inputs)[:, 0].exp() * (30 / 399) ** 2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    draws = network.sample(50_000, inputs)[:, 0]
    for moment in (torch.sin, torch.cos, lambda x: x.prod(1, True).tanh()):
        assert moment(draws).mean(0).numpy() == pytest.approx(
            (mass @ moment(grid)).numpy(), abs=0.015
        )


def test_the_estimators_intervals_are_calibrated_and_narrow(estimator, cells):
    """The prior's intervals are calibrated too, so the posterior's must also be much narrower."""
    torch.manual_seed(0)
    inputs, targets = cells
    draws = estimator.sample(torch.Size([200]), inputs)
    ranks = (draws < targets).float().mean(0)
    coverage = ((ranks - 0.5).abs() < 0.4).float().mean(0)
    assert coverage.min() > 0.76 and coverage.max() < 0.84
    errors = (draws.median(0).values - targets).abs().median(0).values
    prior_errors = (targets.median(0).values - targets).abs().median(0).values
    shares = dict(zip([p.name for p in FAMILY.slots], errors / prior_errors, strict=True))
    assert max(shares[name] for name in ("v", "a", "t0")) < 0.6


def test_swapping_responses_changes_only_the_signs_of_drift_and_bias():
    trials, window = cf.DDM(1, 1.5, 0.5, 0.3).sample(100, 0), np.array([[0, np.inf, np.inf]])
    one, other = (
        features.describe(FAMILY, r[None], trials.rt[None], window)
        for r in (trials.response, 1 - trials.response)
    )
    assert np.array_equal(one.features, other.features)
    assert (one.gain / other.gain)[0].tolist() == [-1, 1, -1, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("name", [name for name in TIMED if name not in DIFFUSIONS])
@pytest.mark.parametrize("window", [Window(), Window(0.3, 2.0), Window(0.2, np.inf, 0.9)], ids=str)
def test_the_neural_likelihood_is_near_the_exact_one(name, window):
    family, rng = get_family(name), np.random.default_rng(0)
    mean, sd = family.training_prior
    values = family.from_coordinates(rng.normal(mean, 0.5 * sd, (30, sd.size)).T)[..., None]
    p = family.named(values)
    p["t0"][:], p["st"][:, ::2], p["lapse"][:] = 0.35, 0.0, 0.02
    cell = np.arange(30).repeat(200)
    (response,), (rt,) = draw_trials(family, values, cell, window, rng)
    cells = Cells.from_trials(cell, response, rt, family.responses, window)
    neural = NeuralLikelihood(family, storage.shipped(family).decisions.weights, 150).given(cells)
    errors = neural(values) - family.likelihood.of_cells(values, cells)
    assert np.median(np.abs(errors)) < (0.6 if name == "rtcon" else 0.3)


def test_both_likelihoods_end_each_cells_window_where_it_says():
    ddm, ends = cf.DDM(1, 1.5, 0.5, 0.3, st=0.1, lapse=0.02), np.array([0.9, 2.0])
    trials, values = ddm.sample(200, 0), np.tile(ddm.values[:, None, None], (2, 1))
    fast = trials.rt < 0.9
    data = np.arange(fast.sum()) % 2, trials.response[fast], trials.rt[fast], 2
    network = storage.shipped(FAMILY).decisions
    for likelihood in (
        lambda cells: FAMILY.likelihood.of_cells(values, cells),
        lambda cells: NeuralLikelihood(FAMILY, network.weights).given(cells)(values),
    ):
        apart = [likelihood(Cells.from_trials(*data, Window(0, ends[i])))[i] for i in range(2)]
        together = likelihood(Cells.from_trials(*data, Window())._replace(highs=ends))
        assert together == pytest.approx(np.array(apart))


def test_the_compiled_likelihood_is_the_networks():
    network, rng = storage.shipped(FAMILY).decisions, np.random.default_rng(0)
    values = FAMILY.from_coordinates(rng.normal(*FAMILY.training_prior, (70, 8)).T)
    values = FAMILY.decisions_only(values)
    response, rt = np.arange(12) % 2, np.geomspace(0.03, 5, 12)
    cells = Cells.from_trials(np.arange(12), response, rt, 2, Window())
    compiled = NeuralLikelihood(FAMILY, network.weights).given(cells)(values[:, None].repeat(12, 1))
    trials = torch.tensor(response).repeat(70, 1), torch.tensor(rt).log().float().repeat(70, 1)
    expected = network.log_prob(
        torch.tensor(FAMILY.decision_coordinates(values).T).float(), *trials
    )
    likely = expected.numpy() > -200
    assert (expected.numpy() - np.log(rt))[likely] == pytest.approx(compiled.T[likely], 1e-3, 1e-3)


@pytest.mark.parametrize("size", [1, 2, 30, 300, 30_000])
def test_nodes_stand_for_all_of_the_trials(size):
    cell = cf.DDM(1, 1.5, 0.5, 0.3, st=0.1, lapse=0.03)
    trials = cell.sample(size, 0)
    rt = trials.rt.round(3)
    cells = Cells.from_trials(np.zeros(size, int), trials.response, rt, 2, Window())
    nodes, weights, edges = quadrature_nodes(cells.rt, cells.edges, 150)
    response = np.repeat([0, 1], np.diff(edges[0]))
    assert weights.sum() == pytest.approx(size) and nodes.size < 250
    assert weights @ cell.logpdf(response, nodes) == pytest.approx(
        cell.logpdf(trials.response, rt).sum(), abs=0.1 + 2e-5 * size
    )


def test_damaged_and_mismatched_files_are_explained(tmp_path):
    path, shipped = tmp_path / "net.safetensors", storage.shipped(FAMILY)
    for change, message in (({"family": "lba"}, "trained for lba"), ({"format": 99}, "newer")):
        storage.save(replace(shipped, card=shipped.card | change), path)
        with pytest.raises(cf.InputError, match=message):
            storage.load(path, FAMILY)
    card = {key: x for key, x in shipped.card.items() if key != "decision_sizes"}
    storage.save(storage.Trained(shipped.network, card), path)
    with pytest.raises(cf.InputError, match="no likelihood network"):
        storage.load(path, FAMILY)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(cf.InputError, match="not a usable"):
        storage.load(path, FAMILY)
