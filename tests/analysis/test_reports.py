import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.analysis.plots.fits import KINDS
from choicefit.analysis.reports import tables
from choicefit.analysis.reports.page import Page

EVIL = '<script>alert(1)</script>$\\frac{"'
HOW = {"seed": 1, "quiet": True}


class Reader(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def fit():
    """The data have a caution that the model lacks, a hostile label and a dropped trial."""
    source = cf.Model("ddm", "v ~ stimulus", "a ~ task", responses=["new", "old"])
    values = {
        "v": -1.5,
        "v[stimulus=old]": 1.5,
        "a": 1.0,
        "a[task=slow]": 2.0,
        "t0": 0.3,
        "st": 0.1,
    }
    data = cf.simulate(
        source, values, {"stimulus": ["new", "old"], "task": ["fast", "slow"]}, people=2, seed=1
    )
    data = data.assign(
        participant=data.participant.map({1: EVIL, 2: "b"}), task=data.task.replace("fast", EVIL)
    )
    data.loc[0, "rt"] = np.nan
    model = cf.Model("ddm", "v ~ stimulus", "z ~ task", responses=["new", "old"])
    return cf.fit(model, data, participant="participant", draws=200, **HOW)


def test_misfits_set_the_data_beside_predictions(fit):
    table, person = (
        fit.misfits("b", by="stimulus").set_index(["condition", "response", "statistic"]),
        fit.trials.people[1],
    )
    old = (person.factors.stimulus == "old").to_numpy()
    found = table.observed["stimulus=old", "old"]
    assert found["proportion"] == pytest.approx(person.response[old].mean())
    expected = np.quantile(person.rt[old & (person.response == 1)], [0.1, 0.3, 0.5, 0.7, 0.9])
    assert found.drop("proportion").tolist() == pytest.approx(expected)
    assert fit.misfits().z.abs().max() > 4


@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_draws_with_labelled_axes(fit, kind):
    figure = fit.plot(kind)
    figure.savefig(io.BytesIO(), dpi=30)
    assert figure.get_supxlabel() or any(axes.get_xlabel() for axes in figure.axes)
    assert all(axes.has_data() for axes in figure.axes)


def test_the_report_is_whole_ordered_and_inert(fit, tmp_path):
    page = Reader(fit.report(tmp_path / "fit.html").read_text("utf-8"))
    assert "script" not in page.tags and EVIL in page.text
    assert len(page.sources) == 3 and all(x.startswith("data:image/png") for x in page.sources)
    order = ["All checks passed", "Estimates", "Where the model misses", "RT quantile 0."]
    order += [
        "Dropped 1 trial with a response but no RT",
        "Ratcliff, 1978",
        "norm(0, 3)",
        "seed was 1",
    ]
    assert re.search(".*".join(map(re.escape, order)), page.text, re.DOTALL)
    assert "script" not in Reader(fit._repr_html_()).tags
    with pytest.raises(cf.InputError, match="exists"):
        fit.report(tmp_path / "fit.html")


def test_studies_have_reports(fit, tmp_path):
    model = cf.Model("sdt", "mu ~ stimulus", responses=[0, 1])
    study = cf.recover(model, {"stimulus": ["!", EVIL]}, n=6, trials=[20, 80], **HOW)
    table = cf.compare({EVIL: fit, "same": fit})
    for i, (result, count) in enumerate([(study, 3), (table, 1)]):
        page = Reader(result.report(tmp_path / f"{i}.html").read_text("utf-8"))
        assert result.verdict in page.text and EVIL in page.text and len(page.sources) == count
        assert "script" not in page.tags | Reader(result._repr_html_()).tags


def test_small_values_keep_their_digits():
    table = pd.DataFrame({"mean": [5.25e-9, 0.25]})
    assert tables.as_text(table).split() == ["mean", "5.25e-09", "0.250"]
    assert ">5.25e-09<" in Page("", "", True).table(table).html()
