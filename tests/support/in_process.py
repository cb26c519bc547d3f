"""Running a command line in the test's own process, which spares the imports."""

import json

from typer.testing import CliRunner

from rlsys.cli import app


def shown(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def printed(*words):
    """Return what the command prints with --json."""
    return json.loads(shown(*words, "--json").splitlines()[-1])
