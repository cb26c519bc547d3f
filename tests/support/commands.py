"""Running rlsys as a user does, in a process of its own."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]


def start(*words, **options):
    command = [sys.executable, "-m", "rlsys", *map(str, words)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


def finish(process, status=0):
    """Wait for a command, and return its standard output and error."""
    try:
        out, err = process.communicate(timeout=500)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def run(*words, status=0, **options):
    return finish(start(*words, **options), status)


def run_json(*words, **options):
    return json.loads(run(*words, "--json", **options)[0])


def wait_until(condition, process=None, seconds=240):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert process is None or process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline, "Waited too long."
        time.sleep(0.02)
    return answer


def descendants(process, title=""):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if " ".join(child.cmdline()).startswith(title):
                found.append(child)
    return found


def sockets_of(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += process.net_connections()
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
