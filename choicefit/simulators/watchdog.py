"""Calling compiled code that may never return, and that no signal can interrupt."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

PATIENCE = 20
"""The seconds without progress after which a call is given up."""


def call(work: Callable[[], object], progress: Callable[[], int]) -> None:
    """Run ``work``, and raise ``TimeoutError`` once ``progress`` stops changing.

    The work has a daemon thread, so the caller hears Ctrl-C and Python can exit without it. Waits
    are counted in place of reading a clock, which would run on while a laptop sleeps.
    """
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    before, idle = -1, 0
    while wait([outcome], timeout=1).not_done:
        now = progress()
        before, idle = now, idle + 1 if now == before else 0
        if idle >= PATIENCE:
            raise TimeoutError
    outcome.result()
