"""A real Ray cluster of several nodes on loopback, in a process of its own.

with start_cluster(cpus=(1, 1)) as cluster:
    subprocess.run(["rlsys", ..., "--address", cluster.address], env=cluster.env)
"""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


class RunningCluster:
    def __init__(self, process, token):
        self._process = process
        found = self._answer()
        self.address, self.jobs_url = found["address"], found["jobs_url"]
        self.env = {**os.environ, "RAY_AUTH_TOKEN": token}

    def add_node(self, cpus=1, env=None, resources=None):
        return self._ask("add", cpus, env or {}, resources)

    def remove_node(self, node_id):
        self._ask("remove", node_id)

    def kill_head(self):
        self._ask("kill_head")

    def _ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        for line in self._process.stdout:
            if line.startswith("ANSWER "):
                return json.loads(line.removeprefix("ANSWER "))
        raise RuntimeError("The cluster ended.")


@contextmanager
def start_cluster(cpus=(1, 1), jobs_api=False):
    """The head has the first count of CPUs, and one more node is added for each other."""
    token = secrets.token_hex(16)
    command = [sys.executable, str(Path(__file__)), json.dumps([list(cpus), jobs_api])]
    env = {**os.environ, "RAY_AUTH_TOKEN": token}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:
        try:
            yield RunningCluster(process, token)
        finally:
            process.stdin.close()
            process.wait(120)


def _serve(cpus, jobs_api):
    from rlsys.execution.local_cluster import local_cluster

    def answer(value):
        print("ANSWER", json.dumps(value), flush=True)

    with local_cluster(cpus, os.environ["RAY_AUTH_TOKEN"], jobs_api=jobs_api) as cluster:
        answer({"address": cluster.address, "jobs_url": cluster.jobs_url})
        for line in sys.stdin:
            verb, *arguments = json.loads(line)
            if verb == "add":
                answer(cluster.add_node(*arguments))
            elif verb == "remove":
                answer(cluster.remove_node(*arguments))
            else:
                answer(cluster.ray.head_node.kill_all_processes(check_alive=False, wait=True))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
