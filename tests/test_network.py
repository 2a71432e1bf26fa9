import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sbi.neural_nets.estimators import ConditionalDensityEstimator

import choicefit as cf
from choicefit.cli import main
from choicefit.families import FAMILIES, get_family
from choicefit.networks import features, storage
from choicefit.networks.estimator import CellEstimator
from choicefit.networks.evaluation import Density
from choicefit.networks.network import CellNetwork, Sizes
from choicefit.training import loop
from choicefit.training.assessment import assess
from choicefit.training.recipes import RECIPES, Recipe, Stage
from choicefit.training.stream import simulate_cells

from helpers import estimates, two_stimuli

FAMILY = get_family("ddm")
TINY = Recipe(32, 1, 2, 2, Stage(300, 256, 8, 4000, 1e-2), Stage(20, 128, 8, 500, 1e-3))
SHIPPED = {name: get_family(name) for name in ("ddm", "lba", "race", "sdt")}
RTCON = {f"rtcon{count}": get_family("rtcon").sized(count) for count in (4, 6)}


@pytest.fixture(scope="module")
def cells():
    return [torch.from_numpy(x) for x in simulate_cells(FAMILY, 2000, np.random.default_rng(9))]


@pytest.fixture(scope="module")
def estimator():
    return CellEstimator(storage.shipped(FAMILY).network)


@pytest.mark.parametrize("family", SHIPPED.values(), ids=str)
def test_a_shipped_network_meets_its_bar_on_fresh_designs(family):
    assert assess(storage.shipped(family), family, 24, seed=123)["median_efficiency"] >= 0.4


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_a_network(name):
    assert storage.shipped(get_family(name))


@pytest.mark.parametrize(("name", "family"), (SHIPPED | RTCON).items(), ids=str)
def test_a_shipped_card_describes_its_familys_training_prior(name, family):
    card = storage.shipped(family).card
    for slot, axis in family.taught.axes:
        listed = card["prior"][family.taught.slots[slot].name]
        assert (listed["mean"], listed["sd"]) == (axis.mean, axis.sd)
    assert {"recipe", "seed", "hardware", "accuracy"} < card.keys()
    assert json.loads((storage.PRETRAINED / f"{name}.json").read_text()) == card


def test_the_compiled_density_is_the_estimators(estimator, cells):
    torch.manual_seed(0)
    inputs = cells[0][:50]
    draws = estimator.sample(torch.Size([70]), inputs)
    compiled = Density.of(estimator.net, inputs.numpy())(draws.permute(1, 2, 0).double().numpy())
    assert pytest.approx(estimator.log_prob(draws, inputs).numpy(), abs=0.01) == compiled.T
    assert isinstance(estimator, ConditionalDensityEstimator)


def test_a_networks_density_is_that_of_its_draws():
    torch.manual_seed(0)
    network, inputs = CellNetwork(Sizes(3, 2, 8, 1, 3, 4)).requires_grad_(False), torch.ones(1, 3)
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


def test_the_estimators_intervals_are_calibrated_or_a_little_wide(estimator, cells):
    torch.manual_seed(0)
    inputs, targets = cells
    ranks = (estimator.sample(torch.Size([200]), inputs) < targets).float().mean(0)
    coverage = ((ranks - 0.5).abs() < 0.4).float().mean(0)
    assert coverage.min() > 0.77 and coverage.max() < 0.87


def test_swapping_responses_changes_only_the_signs_of_drift_and_bias():
    trials, window = cf.DDM(1, 1.5, 0.5, 0.3).sample(100, 0), np.array([[0, np.inf, np.inf]])
    one, other = (
        features.describe(FAMILY, r[None], trials.rt[None], window)
        for r in (trials.response, 1 - trials.response)
    )
    assert np.array_equal(one.features, other.features)
    assert (one.gain / other.gain)[0].tolist() == [-1, 1, -1, 1, 1, 1, 1, 1]


def test_training_resumes_and_its_network_fits(tmp_path, monkeypatch, cells):
    path, batches = tmp_path / "tiny.safetensors", []
    original = CellEstimator.loss

    def interrupt_once(self, *batch):
        batches.append(None)
        if len(batches) == 150:
            raise KeyboardInterrupt
        return original(self, *batch)

    monkeypatch.setitem(RECIPES, "quick", TINY)
    monkeypatch.setattr(loop, "_CHECKPOINT_EVERY", 100)
    monkeypatch.setattr(CellEstimator, "loss", interrupt_once)
    words = ["train", "ddm", "--out", str(path), "--designs", "2", "--device", "cpu"]
    assert main(words) == 130
    assert main([*words, "--seed", "1"]) == 2
    assert main(words) == 0
    assert len(batches) == 150 + 200
    assert main(words) == 2
    assert sorted(p.name for p in tmp_path.iterdir()) == ["tiny.json", "tiny.safetensors"]

    inputs, targets = cells
    ignorant = torch.distributions.Normal(targets.mean(0), targets.std(0)).log_prob(targets).sum(1)
    assert (
        storage.load(path, FAMILY).network.log_prob(targets[None], inputs).mean()
        > ignorant.mean() + 3
    )
    assert cf.plot_training(path).axes[0].lines[0].get_xdata().tolist() == [100, 200, 300]
    model, data = cf.Model("ddm", "v ~ stimulus"), two_stimuli()
    own, shipped = (estimates(cf.fit(model, data, network=x, seed=1)) for x in (path, None))
    assert (abs(own["mean"] - shipped["mean"]) / shipped["sd"]).max() < 0.2


def test_damaged_and_mismatched_files_are_explained(tmp_path):
    path, shipped = tmp_path / "net.safetensors", storage.shipped(FAMILY)
    for change, message in (({"family": "lba"}, "trained for lba"), ({"format": 99}, "newer")):
        storage.save(replace(shipped, card=shipped.card | change), path)
        with pytest.raises(cf.InputError, match=message):
            storage.load(path, FAMILY)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(cf.InputError, match="not a usable"):
        storage.load(path, FAMILY)
