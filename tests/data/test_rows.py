"""Misses and other rows, as likelihood software writes them."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import choicefit as cf
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.target import PooledLikelihood
from choicefit.inference.person import posterior_of

from helpers import advised, read_trials

MODEL = cf.Model("ddm", "sv = 0", "st = 0", "lapse = 0")
DEADLINE, SIZE = 1.2, 400
_SAMPLE = cf.DDM(1, 1.6, t0=0.3).sample(SIZE, np.random.default_rng(1))
MS, RIGHT = (1000 * _SAMPLE.rt).round(), _SAMPLE.response
LATE = MS >= 1000 * DEADLINE
JITTER = 1200 + np.random.default_rng(2).integers(0, 17, SIZE)


def table(response=None, rt=None, accuracy=False):
    """The trials, with these marks for those that timed out."""
    labels = RIGHT if accuracy else np.take(["f", "j"], RIGHT)
    columns = {"response": (labels, response), "rt": (MS, rt)}
    data = {x: np.where(LATE, mark, own.astype(object)) for x, (own, mark) in columns.items()}
    return pd.DataFrame({"trial": range(SIZE), **data})


def assert_right(trials):
    (person,) = trials.people
    assert (person.response == np.where(LATE, -1, RIGHT)).all()
    np.testing.assert_allclose(person.rt, np.where(LATE, np.nan, MS / 1000))


def following_advice(data, model=MODEL, **options):
    """Take the first advice of each refusal, until the data are read."""
    for _ in range(3):
        try:
            return read_trials(model, data, **options)
        except cf.InputError as error:
            options |= advised(error)
    raise AssertionError(f"The advice leads nowhere: {options}")


MARKS = {
    "empty": {},
    "PsychoPy": {"response": "None"},
    "PsychoPy's lists": {"response": "[]", "rt": "[]"},
    "jsPsych": {"response": "null", "rt": "null"},
    "old jsPsych": {"response": -1, "rt": -1},
    "E-Prime": {"rt": 0},
    "OpenSesame": {"response": "None", "rt": JITTER},
    "Inquisit": {"response": 0, "rt": 1200},
    "words": {"response": "Timed out", "rt": "too slow"},
    "a code for the RT": {"response": "f", "rt": 9999},
    "a negative code": {"response": "f", "rt": -999},
    "Psychtoolbox": {"response": 0, "rt": -1e6 - np.arange(SIZE)},
    "Excel": {"rt": "#VALUE!"},
    "SPSS": {"response": ".", "rt": "."},
    **{
        f"accuracy, and an RT of {name}": {"accuracy": True, "response": 0, "rt": rt}
        for name, rt in {"nothing": None, "0": 0, "-1": -1, "1200": 1200, "1200+": JITTER}.items()
    },
}


@pytest.mark.parametrize("name", MARKS)
@pytest.mark.parametrize("suffix", ["csv", "json", None])
def test_with_a_deadline_every_kind_of_miss_is_censored(name, suffix, tmp_path):
    data, coded = table(**MARKS[name]), MARKS[name].get("accuracy", False)
    if suffix:
        path = tmp_path / f"trials.{suffix}"
        data.to_csv(path) if suffix == "csv" else data.to_json(path, orient="records")
        data = path
    read = following_advice if "negative" in name else lambda x, **how: read_trials(MODEL, x, **how)
    assert_right(read(data, deadline=DEADLINE, accuracy_coded=coded))


@pytest.mark.parametrize("name", MARKS)
@pytest.mark.parametrize("rt_range", [None, (0.1, 5)])
def test_without_a_deadline_no_kind_of_miss_is_a_response_or_simply_dropped(name, rt_range):
    coded = MARKS[name].get("accuracy", False)
    trials = following_advice(table(**MARKS[name]), accuracy_coded=coded, rt_range=rt_range)
    (person,) = trials.people
    # An earlier end is as right, but a later one not.
    end = min(person.within(trials.window).times[1:])
    assert DEADLINE - 0.02 < end <= DEADLINE
    np.testing.assert_allclose(
        person.rt[person.response >= 0],
        MS[~LATE & (min(trials.window.deadline, end + 1e-9) > MS / 1000)] / 1000,
    )
    assert person.trials + trials.excluded.trials.sum() == SIZE


@pytest.mark.parametrize(
    "where", ["rt > 0", "rt < 1200", "response != ''", "late == 0 and trial > 99"]
)
@pytest.mark.parametrize("deadline", [None, DEADLINE])
def test_misses_that_a_filter_drops_are_allowed_for_too(where, deadline):
    (person,) = read_trials(MODEL, table().assign(late=LATE), where=where, deadline=deadline).people
    assert person.slowest == person.rt.max() > 1.15


def test_a_code_is_no_miss_where_it_is_a_real_response_or_rt():
    data = table(response=9, rt=None).replace({"f": 1, "j": 2})
    data.loc[np.flatnonzero(~LATE)[0], "rt"] = 9
    assert (
        read_trials(MODEL, data, missing=9, deadline=DEADLINE).people[0].response < 0
    ).sum() == LATE.sum()
    data = pd.DataFrame({"response": [0, 1, 0, 1, 1], "sure": [1, 2, 2, 1, 0]})
    trials = read_trials(cf.Model("sdt"), data, confidence="sure", missing=0)
    assert trials.people[0].response.tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize("rt", [None, 0, 1200])
def test_missing_leaves_an_accuracy_of_zero_an_error(rt):
    data = table(accuracy=True, response=0, rt=rt)
    assert_right(read_trials(MODEL, data, accuracy_coded=True, deadline=DEADLINE, missing=0))


def test_missing_leaves_a_rating_or_a_confidence_of_zero_alone():
    rated = table(rt=0).assign(response=np.where(LATE, np.nan, np.resize(range(6), SIZE)))
    assert read_trials(cf.Model("sdt"), rated, missing=0).people[0].trials == (~LATE).sum()
    data = pd.DataFrame(
        {"response": np.where(LATE, 0, RIGHT + 1), "sure": np.resize(range(3), SIZE)}
    )
    with pytest.raises(cf.InputError, match="confidence_levels"):
        read_trials(cf.Model("sdt"), data, confidence="sure", missing=0)
    options = {"confidence": "sure", "missing": 0, "confidence_levels": [0, 1, 2]}
    assert read_trials(cf.Model("sdt"), data, **options).people[0].trials == (~LATE).sum()
    with pytest.raises(cf.InputError, match="whole scale"):
        read_trials(
            cf.Model("sdt"),
            data.assign(response=RIGHT, sure=data.sure + 3 * RIGHT),
            confidence="sure",
        )


@pytest.mark.parametrize("where", ["block == 2", "block == 2 and rt > 0"])
def test_a_filter_for_another_block_is_not_about_its_misses(where):
    data = pd.concat([table().assign(block=1), table()[MS < 1000].assign(block=2)])
    assert read_trials(MODEL, data, where=where).people[0].slowest == np.inf


def with_rows(data, **columns):
    """Another row before each trial."""
    other = pd.DataFrame(columns, data.index)
    return pd.concat([other, data]).sort_index(kind="stable").reset_index(drop=True)


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ({"task": "choice"}, {"task": "fixation", "trial": 0}),
        ({"trial_type": "image-keyboard"}, {"trial_type": "instructions", "rt": 7000, "trial": 0}),
        ({"loop.thisN": 1}, {"trial": 0}),
        ({}, {"rest.started": 3.5}),
        ({"screen": "choice"}, {"screen": "fixation", "trial": 0}),
        ({"block": 1}, {"trial": 0}),
        ({"word": [f"w{i}" for i in range(SIZE)]}, {"word": "+", "trial": 0}),
        ({"zone": "keys"}, {"zone": "fixation", "trial": 0, "response": "f", "rt": 499.9}),
    ],
)
def test_other_rows_are_never_misses(own, other):
    assert_right(following_advice(with_rows(table().assign(**own), **other), deadline=DEADLINE))


@pytest.mark.parametrize(
    "columns",
    [
        {"Zone Type": np.where(LATE, "timelimit_screen", "response_keyboard")},
        {"trial_type": np.where(LATE, "miss", "go")},
        {"trial_name": [f"t{i}" for i in range(SIZE)]},
        {"tooSlow.started": np.where(LATE, 1, np.nan), "blank.started": np.where(LATE, np.nan, 1)},
    ],
)
def test_misses_with_marks_of_their_own_are_trials(columns):
    assert_right(read_trials(MODEL, table().assign(**columns), deadline=DEADLINE))


def test_designs_and_previous_responses_have_the_same_trials():
    data = with_rows(table(accuracy=True, response=0, rt=0).assign(task="choice"), task="fixation")
    assert len(cf.simulate(MODEL, "prior", data, seed=1)) == SIZE
    previous = cf.add_previous(data.assign(id=1), "id").query("task == 'choice'")["previous"]
    assert previous.tolist() == ["none", *np.where(LATE, "none", RIGHT.astype(str))[:-1]]


def test_the_space_bar_is_not_an_empty_cell():
    with pytest.raises(cf.InputError, match="space bar"):
        read_trials(cf.Model("lba"), table(rt=MS).replace({"f": " "})[~LATE])


def test_without_rts_a_response_may_be_withheld():
    data = pd.DataFrame({"response": np.where(RIGHT, "go", None), "trial": range(SIZE)})
    (person,) = read_trials(cf.Model("sdt", responses=["nogo", "go"]), data).people
    assert (person.response == RIGHT).all()


def test_a_last_row_of_empty_cells_is_a_miss_but_a_run_of_them_is_not():
    data = table()[: np.flatnonzero(LATE)[20] + 1].drop(columns="trial")
    assert read_trials(MODEL, data, deadline=DEADLINE).people[0].trials == len(data)
    data = table().drop(columns="trial")[: np.flatnonzero(~LATE)[-1] + 1]
    assert read_trials(MODEL, data.reindex(range(500)), deadline=DEADLINE).people[0].trials == len(
        data
    )


def test_a_miss_may_lack_what_a_response_fills_and_have_its_own_feedback():
    own = {"key.duration": np.where(LATE, np.nan, 0.1), "text": np.where(LATE, "Too slow", "Good")}
    data = table().assign(**own, timed_out=np.where(LATE, "true", "false"))
    assert_right(read_trials(MODEL, data, deadline=DEADLINE))
    data["picture"] = np.where(LATE, None, "a.png")
    with pytest.raises(cf.InputError, match="picture is empty") as error:
        read_trials(MODEL, data, deadline=DEADLINE)
    assert_right(read_trials(MODEL, data, deadline=DEADLINE, **advised(error.value, 1)))


def test_responses_without_an_rt_are_unclear_beside_a_deadline():
    data = table(response=np.take(["f", "j"], RIGHT))
    assert_right(following_advice(data, deadline=DEADLINE))
    with pytest.raises(cf.InputError, match="go/no-go"):
        read_trials(MODEL, data)
    assert read_trials(MODEL, data[~LATE | (MS > 1900)]).people[0].slowest < DEADLINE


def test_a_deadline_far_beyond_every_response_is_doubted():
    trials = following_advice(table(), deadline=12)
    assert trials.window.high == pytest.approx(DEADLINE, abs=0.01)


@pytest.mark.parametrize("deadline", [None, DEADLINE])
def test_a_condition_with_a_deadline_of_its_own_is_refused(deadline):
    data = table().assign(emphasis=np.resize(["speed", "accuracy"], SIZE))
    data.loc[(data.emphasis == "speed") & (MS > 600), ["response", "rt"]] = None
    with pytest.raises(cf.InputError, match=r"emphasis is speed .* fitted apart"):
        read_trials(cf.Model("ddm", "a ~ emphasis"), data, deadline=deadline)


def test_misses_that_were_deleted_before_a_stated_deadline_are_allowed_for():
    data = pd.DataFrame({"response": RIGHT, "rt": MS})
    assert read_trials(MODEL, data[MS < 700], deadline=0.7).people[0].slowest < 0.7
    assert read_trials(MODEL, data, deadline=9).people[0].slowest == np.inf


@pytest.mark.parametrize("deadline", [1000, 1400, 1800])
def test_timeouts_whose_times_differ_a_little_are_found(deadline):
    late = deadline <= MS
    data = pd.DataFrame(
        {"response": RIGHT * ~late, "rt": np.where(late, JITTER - 1200 + deadline, MS)}
    )
    found = following_advice(data, accuracy_coded=True).window.deadline
    assert 0.98 * deadline < 1000 * found <= deadline + 2


def test_a_timeout_gets_no_accumulator():
    data, model = table(response="timeout", rt=MS), cf.Model("lba")
    assert following_advice(data, model).responses == ["f", "j"]
    data = table(response=99, rt=MS).replace({"f": 1, "j": 2})
    assert following_advice(data, model).responses == [1, 2]


def test_a_frequent_code_is_not_taken_for_one_of_two_responses():
    data = pd.DataFrame({"response": np.where(MS > 800, 9, RIGHT), "rt": MS})
    with pytest.raises(cf.InputError, match="also has '9'"):
        read_trials(MODEL, data)


def test_signs_that_do_not_follow_the_response_are_refused():
    data = pd.DataFrame({"response": RIGHT, "rt": MS * np.resize([1, 1, -1], SIZE)})
    with pytest.raises(cf.InputError, match="signed RTs"):
        read_trials(MODEL, data, rt_range=(0.2, 5))


@pytest.mark.parametrize("resolution", [1e-6, 0.001, 0.008, 1 / 60, 0.05])
@pytest.mark.parametrize("size", [30, 300, 30_000])
def test_ordinary_rts_are_never_taken_for_timeouts_or_copies(resolution, size):
    rng = np.random.default_rng(size)
    for a, cut in ((0.6, 9), (1.6, 9), (2.5, 0.9), (1.2, 0.7)) * (1 if size > 1000 else 5):
        sample = cf.DDM(1, a, t0=0.3, st=0.1, lapse=0.02).sample(size, rng)
        data = pd.DataFrame(vars(sample) | {"rt": np.ceil(sample.rt / resolution) * resolution})
        if (data := data[data.rt < cut]).response.nunique() == 2:
            assert read_trials(MODEL, data).people[0].trials == len(data)


def test_renormalising_at_each_person_s_slowest_rt_leaves_no_bias():
    """With 1,000 people, a bias of 1% in ``a`` would cost the truth many nats."""
    rng, people, size = np.random.default_rng(3), 1000, 60
    data = pd.DataFrame(vars(cf.DDM(1, 1.8, t0=0.35).sample(people * size, rng)))
    data[(data.rt > 1.8) | (rng.random(len(data)) < 0.03)] = np.nan
    model = cf.Model("ddm", "sv = 0", "st = 0", "lapse = 0", "v = 1", "z = 0.5", "t0 = 0.35")
    trials = read_trials(model, data.assign(id=data.index // size), participant="id")
    likelihood = PooledLikelihood(HierarchicalDesign(model, trials, cf.Population()), trials.window)
    grid = np.linspace(1.76, 1.84, 17)
    logliks = likelihood(np.log(grid)[:, None, None].repeat(people, axis=1))
    assert grid[logliks.sum(axis=1).argmax()] == pytest.approx(1.8, abs=0.011)
    alone = posterior_of(model, trials, trials.people[7])
    values = alone.design.parameter_map.values(np.log(grid)[None])
    np.testing.assert_allclose(alone.likelihood(values)[0], logliks[:, 7])


CELLS = {
    "id": [1, 1, 2, "a", None],
    "stimulus": ["new", "old", "old", None, 0],
    "response": [0, 1, 0, 1, None, "None", "timeout", 9, True, "['f']"],
    "sure": [1, 2, 2, 0, None],
    "rt": [0.4, 0.52, 0.61, 0.9, 1.5, 0, -1, -0.7, None, "null", 700, np.inf],
    "task": ["go", "go", "rest", None],
}
OPTIONS = {
    "participant": ["id", False],
    "deadline": [1.0],
    "rt_range": [(0.45, 1.2), (0.1, None)],
    "missing": [0, 9, "NA", ["timeout", -1]],
    "accuracy_coded": [True],
    "confidence": ["sure"],
    "where": ["rt > 0", "task != ''", "id != 2", "response != 9"],
}


@given(seed=st.integers(0, 2**32))
def test_any_table_is_refused_or_has_every_row_accounted_for(seed):
    rng = np.random.default_rng(seed)
    size, data = rng.choice([1, 3, 12, 40]), {}
    for name, cells in CELLS.items():
        odd = rng.random(len(cells)) < 0.2
        usual = np.flatnonzero(odd | (np.arange(len(cells)) < (5 if name == "rt" else 2)))
        data[name] = [cells[i] for i in rng.choice(usual, size)]
    data = pd.DataFrame(data).assign(trial=range(size))
    data = data.convert_dtypes() if rng.random() < 0.3 else data
    options = {x: own[rng.integers(len(own))] for x, own in OPTIONS.items() if rng.random() < 0.3}
    model = cf.Model(rng.choice(["ddm", "lba", "sdt", "rtcon", "dpsd"]))
    with suppress(cf.InputError):
        trials = read_trials(model, data, stimulus="stimulus", **options)
        assert sum(p.trials for p in trials.people) + trials.excluded.trials.sum() == size
        for person in trials.people:
            answered, window = person.response >= 0, person.within(trials.window)
            assert answered.all() or window.deadline < window.high
            assert not model.family.timed or (person.rt[answered] > 0).all()
            assert (person.rt[answered] <= min(window.times[1:])).all()
