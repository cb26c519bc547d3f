"""A small domain for the planner, whose prompt is quick to read, and a server to plan with."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from commands import ROOT

from rlsys.planning.domains import load_domain

POTTERY = ROOT / "benchmarks/planner/pottery"


def pottery(pddl=True):
    lists = POTTERY / "actions.txt", POTTERY / "examples.txt"
    if not pddl:
        return load_domain("none", *lists)
    return load_domain(POTTERY / "domain.pddl", *lists, POTTERY / "problem.pddl")


@contextmanager
def model_server(reply, models=("tiny",)):
    """Yield a URL and the requests to it. `reply` gives a text, a body or a status.

    A status may come with its message.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"data": [{"id": name} for name in models]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"key": self.headers["Authorization"]})
            self.answer(reply(requests[-1]))

        def answer(self, content):
            refusal = f"No, {self.headers['Authorization']}"
            content, message = content if isinstance(content, tuple) else (content, refusal)
            status = content if isinstance(content, int) else 200
            if isinstance(content, str):
                content = {"choices": [{"message": {"content": content}}]}
            elif status != 200:
                content = {"error": {"message": message}}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
