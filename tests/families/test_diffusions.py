"""The diffusions with moving bounds or drift, against what shares no code with their solver."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, special, stats

import choicefit as cf

from helpers import estimates, sampling_loglik

REFERENCE = Path(__file__).parents[1] / "reference"
BOTH = np.array([[0], [1]])
TIMES = np.geomspace(1e-3, 30, 40)


@pytest.mark.parametrize("kind", [cf.GDDM, cf.DMC])
def test_the_density_matches_the_reference(kind):
    table = pd.read_csv(REFERENCE / f"{kind.__name__.lower()}_density.csv")
    names = list(table.columns[:-3])
    for values, rows in table.groupby(names):
        p = dict(zip(names, values, strict=True))
        if kind is cf.DMC:
            p |= {"amplitude": abs(p["amplitude"]), "congruency": np.sign(p["amplitude"])}
        found = kind(**p).logpdf(rows.response, rows.rt)
        assert found == pytest.approx(np.log(rows.pdf), abs=1e-4)


@pytest.mark.parametrize("z", [0.5, 0.2, 1e-6])
@pytest.mark.parametrize(("v", "a"), [(1, 2), (-8, 0.7), (6, 5)])
def test_each_is_the_ddm_in_a_special_case_far_into_the_tails(v, a, z):
    plain, varying = (cf.DDM(v, a, z, sv=sv).logpdf(BOTH, TIMES) for sv in (0, 1.5))
    cases = [
        (cf.GDDM(v, a, z, sv=1.5), varying),
        (cf.Angle(v, a, z, sv=1.5), varying),
        (cf.DMC(v, a, z, amplitude=0.2, tau=0.1, congruency=0), plain),
        (cf.SSP(v, a, z, width=2, congruency=1), plain),
    ]
    for special_case, expected in cases:
        assert special_case.logpdf(BOTH, TIMES) == pytest.approx(expected, rel=1e-6, abs=1e-4)


def test_straight_bounds_have_their_closed_form_until_they_meet():
    """A change of clock turns them into parallel bounds (Anderson 1960)."""
    v, a, z, collapse = 1.5, 2.0, 0.3, 1.25
    t, start = 0.8 * np.r_[np.linspace(0.01, 0.9, 20), 0.99, 0.999], (z - 0.5) * a
    now = a - 2 * collapse * t
    bound = (BOTH - 0.5) * now
    tilt = v * (bound - start) - v * v * t / 2 + collapse * (bound**2 / now - start**2 / a)
    expected = cf.DDM(0, 1, z).logpdf(BOTH, t / (a * now)) + tilt - np.log(a * now**3) / 2
    angle = cf.Angle(v, a, z, collapse=collapse)
    assert expected.min() < -900
    assert angle.logpdf(BOTH, t) == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert (angle.logpdf(BOTH, [0.8, 5]) == -np.inf).all()


def test_a_leak_has_the_density_of_its_eigenfunctions_far_into_the_tail():
    v, a, leak, n = 1.0, 2.0, 3.0, 4000
    x, h = np.linspace(-a / 2, a / 2, n + 1, retstep=True)
    drift, gauge = v - leak * x[1:-1], np.exp(v * x[1:-1] - leak * x[1:-1] ** 2 / 2)
    diagonal, beside = 1 / h**2 + (drift**2 - leak) / 2, np.full(n - 2, -0.5 / h**2)
    rates, modes = linalg.eigh_tridiagonal(diagonal, beside, select="i", select_range=(0, 30))
    t, start = np.geomspace(0.1, 200, 20), n // 4 - 1
    edges = np.exp(v * x[[0, -1]] - leak * x[[0, -1]] ** 2 / 2) / gauge[start]
    flux = (
        edges[:, None] * (modes[[0, -1]] * modes[start]) @ np.exp(-np.outer(rates, t)) / (2 * h**2)
    )
    found = cf.GDDM(v, a, 0.25, leak=leak).logpdf(BOTH, t)
    assert flux.min() < 1e-40 and found == pytest.approx(np.log(flux), rel=1e-5, abs=1e-4)


@pytest.mark.parametrize(("start_shape", "z"), [(1, 0.5), (2.5, 0.5), (40, 0.3)])
def test_a_varying_start_is_the_mean_over_fixed_ones(start_shape, z):
    p, t = {"v": 4, "a": 1, "amplitude": 0.2, "tau": 0.05, "congruency": -1}, TIMES[5:30]
    shapes = 2 * (start_shape - 1) * np.array([1 - z, z])
    starts, weights = special.roots_jacobi(24, *shapes)
    each = [cf.DMC(**p, z=(1 + x) / 2).logpdf(BOTH, t) for x in starts]
    expected = special.logsumexp(each, 0, weights[:, None, None] / weights.sum())
    found = cf.DMC(**p, z=z, start_shape=start_shape).logpdf(BOTH, t)
    assert found == pytest.approx(expected, abs=1e-3)


def test_a_varying_drift_with_a_leak_is_the_mean_over_fixed_ones():
    p, t = {"a": 2.5, "collapse": 0.7, "leak": 2}, np.geomspace(0.05, 2.5, 12)
    scores = np.linspace(-7, 7, 29)
    each = [cf.GDDM(1 + 1.2 * x, **p).logpdf(BOTH, t) + stats.norm.logpdf(x) for x in scores]
    expected = np.log(integrate.trapezoid(np.exp(each), scores, axis=0))
    gddm = cf.GDDM(1, **p, sv=1.2)
    assert gddm.logpdf(BOTH, t) == pytest.approx(expected, abs=1e-4)
    trials = gddm.sample(20_000, seed=0)
    assert trials.response.mean() == pytest.approx(gddm.cdf(1, np.inf), abs=0.01)
    some = trials.response[:400], trials.rt[:400]
    assert sampling_loglik(gddm, *some) == pytest.approx(gddm.logpdf(*some).sum(), abs=0.05)


def test_the_spotlight_matches_small_euler_steps():
    rng, step, n = np.random.default_rng(0), 5e-4, 20_000
    x, errors = np.zeros(n), 0
    # The bounds are moved in by the walk's mean overshoot.
    bound = 0.6 - 0.5826 * math.sqrt(step)
    for t in np.arange(step / 2, 0.3, step):
        target = 2 * special.ndtr(0.5 / max(1.5 - 10 * t, 0.001)) - 1
        x += 4 * (2 * target - 1) * step + math.sqrt(step) * rng.normal(size=x.size)
        errors, x = errors + (x < -bound).sum(), x[abs(x) <= bound]
    expected = cf.SSP(4, 1.2, width=1.5, congruency=-1).cdf([0, 1], 0.3)
    assert [errors / n, 1 - (errors + x.size) / n] == pytest.approx(expected, abs=0.01)


def test_trials_that_a_leak_holds_for_minutes_are_counted():
    held = cf.GDDM(0, 2, leak=10)
    assert held.cdf(1, 300) < 0.45 and held.cdf([0, 1], np.inf) == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize("st", [0, 0.1])
def test_what_cannot_be_solved_is_an_error_and_has_no_likelihood(st):
    extreme = cf.GDDM(1000, 50, t0=0.1, collapse=20, leak=100, st=st, lapse=0.1)
    with pytest.raises(cf.InputError, match="cannot be computed accurately"):
        extreme.logpdf(1, 0.5)
    assert sampling_loglik(extreme, np.array([1]), np.array([0.5])) == -np.inf


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [(cf.GDDM, {"shape": 0.1}), (cf.Angle, {"collapse": -1}), (cf.SSP, {"width": None})],
)
def test_impossible_parameters_are_named(kind, wrong):
    with pytest.raises(cf.InputError, match=rf"^{next(iter(wrong))} "):
        kind(1, 1, **wrong)


def test_the_methods_agree_and_recover_a_collapse():
    model = cf.Model("angle", "z = 0.5", "t0 = 0.3", "st = 0", "lapse = 0.01")
    truth = {"v": 1.0, "a": 2.5, "collapse": 0.8}
    data = pd.DataFrame(vars(cf.Angle(**truth, t0=0.3, lapse=0.01).sample(400, seed=1)))
    fits = [cf.fit(model, data, method=x, draws=500, seed=1) for x in ("auto", "demcmc", "ml")]
    auto, chains, best = (estimates(fit).loc[list(truth)] for fit in fits)
    assert all(fit.ok for fit in fits)
    assert (abs(auto["mean"] - pd.Series(truth)) < 3 * auto["sd"]).all()
    assert (abs(auto["mean"] - chains["mean"]) < 0.2 * auto["sd"]).all()
    assert (abs(auto["mean"] - best["mean"]) < 0.5 * auto["sd"]).all()


DECLARED = [cf.parameter("v", "norm(1, 1)"), cf.parameter("b", "lognorm(0.2)")]


def test_a_users_diffusion_has_the_density_of_its_twin_and_is_fitted():
    family = cf.define_diffusion(
        "twin",
        DECLARED,
        drift=lambda t, p: p[0],
        bound=lambda t, p: p[1] * math.exp(-t),
        start=lambda p: 0.4,
        leak=lambda p: 2,
    )
    twin = cf.GDDM(1.5, 2.4, 0.4, 0.3, collapse=1, leak=2)
    found = family.likelihood.of_trials("logpdf", np.r_[1.5, 1.2, 0.3, 0, 0], 1, 2, TIMES[23:31])
    assert found == pytest.approx(twin.logpdf(1, TIMES[23:31]), abs=1e-5)
    model = cf.Model(family, "t0 = 0.3", "st = 0", "lapse = 0")
    fit = cf.fit(model, pd.DataFrame(vars(twin.sample(400, seed=1))), draws=300, seed=1)
    found = estimates(fit).loc[["v", "b"]]
    assert fit.ok and (abs(found["mean"] - [1.5, 1.2]) < 3 * found["sd"]).all()


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"drift": 1.0}, "must be functions"),
        ({"drift": lambda t: t}, r"drift\(t, p\) must be a function"),
        ({"drift": lambda t, p: p[2]}, "only the parameters that are declared"),
        ({"bound": lambda t, p: p[0]}, "bound must return a positive number at first"),
        ({"start": lambda p: p[1]}, "start must return a number between 0 and 1"),
    ],
    ids=range(5),
)
def test_mistakes_in_a_users_functions_are_named(functions, message):
    usual = {"drift": lambda t, p: p[0], "bound": lambda t, p: p[1]}
    with pytest.raises(cf.InputError, match=message):
        cf.define_diffusion("wrong", DECLARED, **usual | functions)
