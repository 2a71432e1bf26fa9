"""Every variant in Tables 2 and 6 of Osth et al. (2017) is a set of formulas."""

from itertools import product

import numpy as np
import osth_figure_3
import pandas as pd
import pytest

from choicefit.data.options import Options
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.model.population import Population
from choicefit.model.trials import prepare

from osth_variants import table_2, table_6

TWO = {"item": ["lure", "target"], "emphasis": ["speed", "accuracy"], "frequency": ["high", "low"]}
SIX = {"strength": ["lure", "weak", "strong"], "rate": [25, 33, 50, 67, 75]}
# The free values that each base's formulas imply, without lapse; and those that tau adds.
SIZES = {"SDT FC": 12, "SDT CV": 14, "DDM FSP": 17, "DDM SPV": 18, "LBA FSP": 15, "LBA SPV": 17}
SIZES |= {"SDT": 7, "DDM FSP-FB": 12, "DDM SPV-FB": 13, "DDM FSP-VB": 16, "DDM SPV-VB": 17}
SIZES |= {"LBA FSP-FB": 11, "LBA SPV-FB": 12, "LBA FSP-VB": 15, "LBA SPV-VB": 16}
TAUS = {"EV": 0, "UEV": 1, "tau~E": 2, "tau~F": 2, "tau~S": 2, "tau~E,F": 4}


def bound(model, factors):
    columns = {"id": [1, 2], **factors, "response": ["new", "old"], "sure": [1, 2]}
    data = pd.DataFrame(list(product(*columns.values())), columns=list(columns))
    data["rt"] = np.linspace(0.4, 1, len(data))
    if "strength" in factors:
        data["item"] = np.where(data.strength == "lure", "lure", "target")
    sure = "sure" if factors is TWO and model.family.ordinal else None
    trials = prepare(model, data, Options(participant="id", confidence=sure))
    return HierarchicalDesign(model, trials, Population.of("osth2017")).design


def cells(design, name):
    values = design.parameter_map.named(
        design.scoring.coefficients(np.random.default_rng(0).normal(size=(1, design.dimension)))
    )
    return design.table.assign(**{x: values[x][:, 0] for x in name})


@pytest.mark.parametrize(("table", "factors", "count"), [(table_2, TWO, 30), (table_6, SIX, 27)])
def test_every_variant_has_the_values_that_its_formulas_imply(table, factors, count):
    assert len(table()) == count
    for name, model in table().items():
        base, _, tau = name.rpartition(" ")
        assert bound(model, factors).dimension - model.family.timed == SIZES[base] + TAUS[tau], name


def test_the_start_range_keeps_its_width_while_the_boundary_varies():
    table = cells(bound(table_6()["DDM SPV-VB EV"], SIX), ["a", "sz"])
    assert table.a.nunique() == 5 and np.ptp(table.a * table.sz) < 1e-12


def test_fixed_boundaries_keep_their_mean():
    table = cells(bound(table_6()["LBA SPV-FB UEV"], SIX), ["B"]).pivot_table(
        "B", "rate", "accumulator"
    )
    assert np.ptp(table.mean(axis=1)) < 1e-12
    assert np.sign(table["old"] - table["old"][50]).tolist() == [1, 1, 0, -1, -1]


def test_sv_moves_the_leading_edge_of_the_lba_alone(monkeypatch):
    monkeypatch.setattr(osth_figure_3, "TRIALS", 20_000)
    edges = {
        name: osth_figure_3.quantiles(name, v)[1][:, 1, 0]
        for name, v in (("DDM", 1.5), ("LBA", 0.7))
    }
    assert np.ptp(edges["LBA"]) > 4 * np.ptp(edges["DDM"])
