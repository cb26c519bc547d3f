import pytest

from rlsys.repro import env_check

_known = {}


@pytest.fixture(autouse=True)
def short_check(request, monkeypatch):
    """Many environments are checked here, so only tests of the check get its long trial."""
    if request.path.name != "test_quirks.py":
        monkeypatch.setattr(env_check, "_STEPS", 0)
        monkeypatch.setattr(env_check, "_known", _known)  # It must not stand in for a long one.
