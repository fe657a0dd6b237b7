import pytest

from tests.server.watch.watching import TASKS, draw, fit


@pytest.fixture(scope="session")
def by_task():
    return {task: fit(*draw(400, 0, task), task) for task in TASKS}
