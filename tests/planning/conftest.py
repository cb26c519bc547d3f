import pytest
from studios import pottery

from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that need the models in one process, so that each model loads once."""
    for item in items:
        if item.path.parent.name == "planning" and "planner" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("planner"))


@pytest.fixture(scope="session")
def planner():
    return Planner(device="cpu")


@pytest.fixture
def modelless(planner):
    """A planner that fails if it asks the language model anything."""
    bare = Planner()
    bare.model, bare.encoder, bare.entailment = None, planner.encoder, None
    return bare


@pytest.fixture(scope="session")
def household():
    return load_domain("household")


@pytest.fixture(scope="session")
def studio():
    return pottery()
