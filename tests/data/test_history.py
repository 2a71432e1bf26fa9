import pandas as pd
import pytest

import choicefit as cf

TRIALS = pd.DataFrame(
    {
        "id": [1, 2, 1, 2, 1, 1, 1],
        "block": [1, 1, 1, 1, 1, 2, 2],
        "response": [6, 1, None, 2, 3, 4, 0],
    }
)


def test_the_previous_response_stays_within_person_and_block(tmp_path):
    TRIALS.to_csv(tmp_path / "trials.csv", sep=";", decimal=",", index=False)
    for data in (TRIALS, tmp_path / "trials.csv"):
        previous = cf.add_previous(data, ["ID", "block"]).previous.tolist()
        assert previous == ["none", "none", "6", "1", "none", "none", "4"]
    assert "previous" not in TRIALS
    assert cf.add_previous(TRIALS, "id", missing=4).previous.tolist()[-2:] == ["3", "none"]


def test_responses_can_be_grouped():
    table = cf.add_previous(TRIALS, "id", groups={"new": [1, 2, 3], "old": [4, 5, 6]}, name="last")
    assert table["last"].tolist() == ["none", "none", "old", "new", "none", "new", "old"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": "blok"}, "block"),
        ({"name": "Block"}, "already"),
        ({"groups": {"new": [1, 2], "old": [2, 3]}}, "one group each"),
        ({"groups": {"new": ["n"], "old": ["o"]}}, "one group each"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(cf.InputError, match=message):
        cf.add_previous(TRIALS, **{"within": "id"} | options)
