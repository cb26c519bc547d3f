"""Running a command line in the test's own process, which spares the imports."""

import json

from typer.testing import CliRunner

from rlsys.cli import app


def printed(*words):
    """Return what the command prints with --json."""
    done = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout.splitlines()[-1])
