import pytest

from sansmcp.providers import toolbox


@pytest.fixture(autouse=True)
def a_conversation_of_its_own():
    """The tests share a thread, so one test's long result would add `read_more` to the definitions of the next."""
    toolbox._KEPT_BY_TASK.set(None)
