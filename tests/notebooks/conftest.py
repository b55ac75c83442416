"""Each notebook runs once, two at a time, ahead of the test that waits for it."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from support.notebooks import EXPECTED, ROOT, nbval, run_solution

RUNNERS = {
    "solution": lambda lab: run_solution(ROOT / f"solutions/{lab}.ipynb"),
    "untouched": lambda lab: nbval(EXPECTED / f"{lab}.ipynb"),
}


@pytest.fixture(scope="session")
def started(request):
    """Gives the Future of a run. Those that the chosen tests need are queued at once."""
    pool = ThreadPoolExecutor(2)
    start = cache(lambda kind, lab: pool.submit(RUNNERS[kind], lab))
    # An xdist worker lists every test, and runs only some.
    if not hasattr(request.config, "workerinput"):
        for item in request.session.items:
            if item.path.parent == EXPECTED.parent:
                for kind in RUNNERS.keys() & item.fixturenames:
                    start(kind, item.callspec.params["lab"])
    yield start
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def solution(started, lab):
    return started("solution", lab)


@pytest.fixture
def untouched(started, lab):
    return started("untouched", lab)
