import threading

import pytest

from svmcore.workers import Workers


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
