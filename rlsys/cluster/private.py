"""The settings under which a Ray instance keeps to this machine.

A stock head asks cloud metadata services who it is, finds its address by way of a public DNS
server, listens on every interface, and writes a token to the home folder.
"""

import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from rlsys.cluster import janitor
from rlsys.core.hash_seed import FIXED_ORDER

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
#: The user's home, for the processes that Ray starts under the stand-in.
REAL_HOME = "RLSYS_HOME"
# One for the life of the process, because Ray keeps the first token that it reads.
_TOKEN = secrets.token_hex(32)


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a while. None hides one."""
    before = {name: os.environ.get(name) for name in values}
    try:
        _assign(values)
        yield
    finally:
        _assign(before)


@contextmanager
def private_settings(token: str = _TOKEN) -> Iterator[Path]:
    """Yield a folder to serve as Ray's home while it starts. Ray's own files go in its `ray`."""
    # Socket paths are limited to about 100 bytes, of which Ray takes 71.
    short = len(tempfile.gettempdir()) <= 12
    folder = Path(tempfile.mkdtemp(prefix="rlsys-", dir=None if short else "/tmp"))
    # Only this file's presence stops the questions to metadata services.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    (folder / "ray").mkdir()
    settings = {
        **LOOPBACK_ONLY,
        **FIXED_ORDER,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        # By default Ray's workers give way to every other program, and starve on a busy machine.
        "RAY_worker_niceness": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_ADDRESS": None,
        "RAY_API_SERVER_ADDRESS": None,
        "RAY_REDIS_ADDRESS": None,
        "RAY_TMPDIR": str(folder),
        janitor.INSTANCE: str(folder),
        "SPT_NOENV": "1",  # Or a process that sets its title would hide that variable.
        "PYTHONUSERBASE": site.getuserbase(),
        REAL_HOME: str(Path.home()),
    }
    # In a session of its own, it outlasts a signal that is sent to our whole process group.
    command = [sys.executable, "-P", janitor.__file__, str(folder)]
    # Ray reads LOOPBACK_ONLY when it is imported, which the calling program may have done already.
    constants = sys.modules.get("ray._private.ray_constants")
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher,
        environment(settings),
        patch.object(constants, "ENABLE_RAY_CLUSTER", False) if constants else nullcontext(),
    ):
        try:
            yield folder
        finally:
            watcher.communicate(b"\n")


def is_private() -> bool:
    return janitor.INSTANCE in os.environ


def restore_home() -> None:
    """Give an actor the user's caches and credentials back."""
    if home := os.environ.get(REAL_HOME):
        os.environ["HOME"] = home


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
