"""Has the raylets of a test's own Ray fork their workers from a process that has imported Ray.

Tests start hundreds of workers, and imports are most of what each one costs. A Ray that a command
starts is left as it is, and so is a worker whose runtime environment sets anything.

A raylet runs this file in place of a worker. The first to run stays as the node's fork server, and
the others hand it their commands.
"""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress

WORKER_COMMAND = "--python_worker_command="
#: What Ray's `setup_worker.py` takes for itself.
CONTEXT, LANGUAGE = "--serialized-runtime-env-context", "--language"


def install():
    from rlsys.execution import connect

    start, ours = connect._start_process, f"{WORKER_COMMAND}{sys.executable} -P {__file__} "
    connect._start_process = lambda command, **options: start(
        [word.replace(WORKER_COMMAND, ours) for word in command], **options
    )


def main(command):
    options = dict(word.split("=", 1) for word in command if "=" in word)
    context = json.loads(options.get(CONTEXT, "{}"))
    if context.get("env_vars") or context.get("command_prefix"):
        os.execv(command[0], command)
    arguments = [word for word in command[2:] if not word.startswith((CONTEXT, LANGUAGE))]
    request, path = [arguments, dict(os.environ)], options["--raylet-name"] + "f"
    with socket.socket(socket.AF_UNIX) as end:
        try:
            end.bind(path)
        except OSError:
            while end.connect_ex(path):
                time.sleep(0.01)
            end.sendall(json.dumps(request).encode())
            return
        end.listen(128)
        request = serve(end, request)
    work(*request)


def serve(listener, request):
    """Return, in a new process, each request. End with the raylet."""
    import gc

    raylet = os.getppid()
    import ray._private.workers.default_worker  # noqa: F401

    import rlsys.execution.block_actor
    import rlsys.training.worker  # noqa: F401

    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(0.5)
    while os.getppid() == raylet:
        if request and not os.fork():
            return request
        request = None
        with suppress(TimeoutError), listener.accept()[0] as asking:
            request = json.load(asking.makefile())
    sys.exit()


def work(arguments, variables):
    import runpy

    import numpy as np

    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ.clear()
    os.environ.update(variables)
    np.random.seed()  # noqa: NPY002
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
