import pytest

from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner
from rlsys.planning.request import Models


@pytest.fixture(scope="session")
def planner():
    return Planner(Models("distilbert/distilgpt2"), device="cpu")


@pytest.fixture(scope="session")
def household():
    return load_domain("household")
