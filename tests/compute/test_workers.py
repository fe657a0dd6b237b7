import signal
import threading

import numpy as np
import pytest

from svmcore.compute.workers import Workers
from svmcore.kernels.spec import Rbf
from svmcore.kernels.tiles import Tiles


def test_results_come_in_order():
    with Workers(3) as workers:
        assert workers.map(lambda item: item * item, range(50)) == [item * item for item in range(50)]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_stops_the_other_tasks_and_is_the_one_raised(failure):
    both_running = threading.Barrier(2, timeout=30)

    def task(item):
        both_running.wait()
        if item == 1:
            raise failure
        while True:
            workers.alone().check()

    with Workers(2) as workers, pytest.raises(failure):
        workers.map(task, range(10))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_ctrl_c_during_compiled_code_is_a_keyboard_interrupt():
    rows = np.random.default_rng(0).random((20_000, 100))
    tiles, _ = Tiles.fit(Rbf(gamma=1.0).form(), rows[:10])

    def compute_until_interrupted():
        with Workers(1):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            for _ in range(1000):
                tiles.stream(rows)

    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            compute_until_interrupted()
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
