from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import choicefit as cf


@pytest.mark.parametrize("kind", [cf.LBA, cf.Race])
def test_density_matches_the_reference(kind):
    table = pd.read_csv(
        Path(__file__).parents[1] / "reference" / f"{kind.__name__.lower()}_density.csv"
    )
    for row in table[table.pdf > 1e-8].to_dict("records"):
        v, gap, sv = (
            [row.get(f"{n}{i}", 0) for i in range(row["accumulators"])] for n in ("v", "B", "sv")
        )
        found = kind(v, row["A"], gap, row["t0"], sv).logpdf(row["response"], row["rt"])
        assert found == pytest.approx(np.log(row["pdf"]), abs=1e-6), row


@pytest.mark.parametrize("t", [0.03, 0.3, 1.5, 20.0])
def test_the_race_with_both_variabilities_matches_direct_integration(t):
    v, start_range, gap, sv = [2.5, -0.5], 0.8, [0.7, 1.0], [1.0, 1.5]
    drift = np.linspace(1e-9, 40, 8001)[:, None]

    def mean(i, function):
        x = np.linspace(gap[i], gap[i] + start_range, 401)
        weights = stats.truncnorm.pdf(drift[:, 0], -v[i] / sv[i], np.inf, v[i], sv[i])
        over_starts = integrate.simpson(function(stats.invgauss(1 / (x * drift), scale=x * x)), x=x)
        return integrate.simpson(weights * over_starts, x=drift[:, 0]) / start_range

    expected = mean(0, lambda wald: wald.pdf(t)) * mean(1, lambda wald: wald.sf(t))
    assert cf.Race(v, start_range, gap, 0, sv).logpdf(0, t) == pytest.approx(
        np.log(expected), abs=1e-4
    )


def test_later_has_normal_reciprocal_times():
    speeds = 0.5 / cf.LBA([4, -30], 0, [0.5, 1000], 0).sample(20_000, 1).rt
    assert stats.kstest(speeds, stats.norm(4).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        (cf.LBA, {"sv": 0}),
        (cf.LBA, {"B": [1, 1]}),
        (cf.LBA, {"A": -1}),
        (cf.Race, {"v": [1, 2, -1]}),
    ],
)
def test_impossible_parameters_are_named(kind, wrong):
    with pytest.raises(cf.InputError, match=rf"^{next(iter(wrong))} "):
        kind(**{"v": [1, 2, 3], "A": 1, "B": 1, **wrong})
