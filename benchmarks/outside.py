"""Experiments that are simulated without choicefit's priors, population or simulators."""

import numpy as np
import pandas as pd
from scipy import special

import choicefit as cf

ROC = cf.Model("sdt", "mu ~ stimulus", "sd ~ stimulus", "c ~ C(bias)")
TWO_SESSIONS = cf.Model("sdt", "mu ~ stimulus * session", "mu[stimulus=new] = 0", "c ~ session")
COUNTS = {"count": {"new": ["cr", "fa"], "old": ["miss", "hit"]}, "participant": "id"}


def detections(name, d_prime, criterion, trials, rng) -> pd.DataFrame:
    """Equal-variance counts for arrays (people, conditions). ``name`` is the conditions' column."""
    d_prime, criterion = np.broadcast_arrays(d_prime, criterion)
    fa, hit = (rng.binomial(trials, special.ndtr(x - criterion)).ravel() for x in (0, d_prime))
    person, condition = np.indices(d_prime.shape).reshape(2, -1) + 1
    counts = {"cr": trials - fa, "fa": fa, "miss": trials - hit, "hit": hit}
    return pd.DataFrame({"id": person, name: condition, **counts})


def binary_roc(rng, reach=0.3, people=24, trials=48) -> pd.DataFrame:
    """Criteria lie near half of d', with five shifts of up to ``reach`` that everyone shares."""
    d_prime = rng.normal(1.5, 0.5, (people, 1))
    criterion = d_prime / 2 + rng.normal(0, 0.2, (people, 1)) + np.linspace(-reach, reach, 5)
    return detections("bias", d_prime, criterion, trials, rng)


def correlated(rng, people, correlation) -> np.ndarray:
    """Standard normal pairs."""
    return rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], people)


def retest(rng, correlation=0.85, people=60, trials=100) -> pd.DataFrame:
    d_prime = 1.5 + 0.5 * correlated(rng, people, correlation)
    criterion = d_prime / 2 + 0.2 * correlated(rng, people, 0.5)
    return detections("session", d_prime, criterion, trials // 2, rng)


def retest_with_rts(rng, correlation=0.85, people=60, trials=100, step=5e-4) -> pd.DataFrame:
    """Random walks whose drift correlates over two sessions."""
    drift = (2 + 0.6 * correlated(rng, people, correlation)).repeat(trials)
    bound = (0.7 * np.exp(0.2 * correlated(rng, people, 0.7))).repeat(trials)
    rt = (0.3 * np.exp(0.15 * correlated(rng, people, 0.7))).repeat(trials)
    x, going = np.zeros(drift.size), np.arange(drift.size)
    while going.size:
        x[going] += drift[going] * step + rng.normal(0, step**0.5, going.size)
        rt[going] += step
        going = going[np.abs(x[going]) < bound[going]]
    person, session = (np.indices((people, 2)).reshape(2, -1) + 1).repeat(trials, axis=1)
    return pd.DataFrame({"id": person, "session": session, "response": x > 0, "rt": rt})


def odd_people(rng, kind, people=24, trials=60) -> pd.DataFrame:
    """The mean d' is 1.4 in session 1 and 1.6 in session 2, but people are not normal."""
    if kind == "skewed":
        level, gain = 0.9 + rng.exponential(0.6, people), rng.exponential(0.2, people)
    else:  # one in ten lies four times as far out
        wide = np.where(rng.random(people) < 0.1, 4, 1)
        level, gain = rng.normal(1.5, 0.25 * wide), rng.normal(0.2, 0.1 * wide)
    d_prime = level[:, None] + np.outer(gain, [-0.5, 0.5])
    return detections(
        "session", d_prime, d_prime / 2 + rng.normal(0, 0.2, (people, 1)), trials, rng
    )
