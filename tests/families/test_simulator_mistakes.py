"""Ordinary mistakes in a user's simulator, and changes to it after training."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import choicefit as cf
from choicefit.cli import main
from choicefit.networks import storage
from choicefit.training import stream

SAVED = Path(__file__).parents[1] / "saved" / "own-2.safetensors"


def decide(rng, p):
    return int(cf.normal(rng) < p[0]), p[1] * math.exp(0.4 * cf.normal(rng))


def define(function=decide, b="uniform(0.2, 0.8)", **more):
    parameters = [cf.parameter("a", "norm(0, 1)"), cf.parameter("b", b)]
    return cf.define_family("simple", function, parameters, **more)


@pytest.fixture(scope="module")
def family():
    return define()


def capped(rng, p):
    return int(cf.normal(rng) < min(p[0], 1.0)), p[1] * math.exp(0.4 * cf.normal(rng))


def slower_in_a_corner(rng, p):
    factor = 1.01 if p[0] < -3 and p[1] > 0.8 else 1.0
    return int(cf.normal(rng) < p[0]), factor * p[1] * math.exp(0.4 * cf.normal(rng))


@pytest.mark.parametrize("changed", [capped, slower_in_a_corner])
def test_a_change_anywhere_in_the_prior_is_noticed(family, changed):
    saved = json.loads(json.dumps(family.declaration))
    assert "simulator has changed" in define(changed).mismatch(saved)


def test_a_network_of_the_first_release_opens_only_for_the_same_ranges(family):
    data = cf.simulate(cf.Model(family), {"a": 0.5, "b": 0.6, "t0": 0.3}, trials=300, seed=1)
    with pytest.warns(UserWarning, match="earlier version"):
        fit = cf.fit(cf.Model(family), data, network=SAVED, draws=200, seed=1)
    assert fit.summary()["mean"][:2].tolist() == pytest.approx([0.5, 0.6], abs=0.15)
    with pytest.raises(cf.InputError, match="other ranges"):
        storage.load(SAVED, define(b="uniform(0.2, 1.8)"))


@numba.njit
def noise(rng, p):
    return math.exp(p[2] * cf.normal(rng))


def walk(rng, p):
    x = time = 0.0
    while x < p[1]:
        x, time = x + 0.001 * p[0] + 0.03 * cf.normal(rng), time + 0.001
    return 0, time


def in_place(rng, p):
    p[1] += 0.1 * cf.uniform(rng)
    return 0, p[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"function": numba.njit(lambda rng, p: (0, p[1] + p[2]))}, "IndexError.*are declared"),
        ({"function": lambda rng, p: (0, p[1] * noise(rng, p))}, "past the end of p"),
        ({"function": lambda rng, p: (0, math.sqrt(p[1])), "b": "norm(0.4, 0.2)"}, "b = -0"),
        ({"b": "lognorm(0.3, scale=500)"}, "must be in seconds"),
        ({"function": walk}, "at a = -.*loop that never ends"),
        ({"function": in_place}, "changes p"),
    ],
    ids=["undeclared", "undeclared in a helper", "NaN", "ms", "endless", "in place"],
)
def test_a_mistake_is_refused_with_its_cause(arguments, message):
    with pytest.raises(cf.InputError, match=message):
        define(**arguments)


def test_training_leaves_out_impossible_times_only_beyond_the_prior():
    def rarely(rng, p):
        return 0, -1.0 if p[0] > 4.5 or cf.uniform(rng) < 1e-6 else p[1]

    family, rng = define(rarely), np.random.default_rng(0)
    inputs = stream.decisions(family, 1000, rng, "cpu")[0]
    assert 950 < len(inputs) < 1000 and inputs[:, 0].max() <= 4.5
    with pytest.raises(cf.InputError, match="did not at a = "):
        stream.decisions(family, 300_000, rng, "cpu")


def test_training_refuses_times_that_it_would_leave_out(tmp_path):
    with pytest.raises(cf.InputError, match="too slow to train on"):
        cf.train(define(b="lognorm(0.3, scale=40)"), tmp_path / "own.safetensors")


ENDLESS = """
import signal
import choicefit as cf
from choicefit.simulators import custom

def decide(rng, p):
    x, time = 0.0, 0.0
    while x < 1:
        x, time = x + 0.001 * p[0], time + 0.001
    return 0, time

def attempt():
    try:
        cf.define_family("ballistic", decide, [cf.parameter("v", "norm(1, 1)")])
    except (cf.InputError, KeyboardInterrupt) as error:
        print(repr(error))

custom.PATIENCE = 2
attempt()
custom.wait = lambda *_, **__: signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
attempt()
"""


def test_a_loop_without_random_numbers_is_given_up_and_python_can_exit():
    printed = subprocess.check_output([sys.executable, "-c", ENDLESS], text=True, timeout=300)
    assert "at v = -" in printed and "never ends" in printed and "KeyboardInterrupt" in printed


def test_a_tiny_parameter_is_not_moved_off_zero():
    family = define(lambda rng, p: (0, p[1] * 1e12), b="lognorm(0.5, scale=5e-13)")
    trials = cf.simulate(cf.Model(family), {"a": 0, "b": 4e-13, "t0": 0.3}, trials=2, seed=1)
    assert trials.rt.tolist() == pytest.approx([0.7, 0.7])


def test_a_familys_file_imports_the_modules_beside_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "beside.py").write_text("def decide(rng, p):\n    return 1, p[0]\n", "utf-8")
    lines = ["import choicefit as cf", "from beside import decide"]
    lines += ["family = cf.define_family('own', decide, [cf.parameter('b', 'lognorm(0.3)')])"]
    (file := tmp_path / "own.py").write_text("\n".join(lines), "utf-8")
    words = ["--set", "b=0.5", "--set", "t0=0.25", "--trials", "1"]
    assert main(["simulate", "--family", str(file), *words]) == 0
    assert capsys.readouterr().out.split() == ["response,rt", "1,0.75"]
