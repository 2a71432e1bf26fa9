import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run in a process for each core, where torch's own threads would wait on one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder with other people's ``data`` and ``reference`` fits, which is not distributed."""
    folder = Path(os.environ.get("CHOICEFIT_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the real data sets are not here")
    return folder


def pytest_collection_modifyitems(items):
    """The longest tests go first, or one core would finish them alone."""
    items.sort(key=lambda item: item.path.name != "test_validation.py")
