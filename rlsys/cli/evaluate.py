"""`rlsys evaluate`."""

import rlsys
from rlsys.cli import options
from rlsys.cli.output import Json, emit, table


def command(
    policy: options.PolicyArgument,
    job: options.JobOption = None,
    scenarios: options.Scenarios = None,
    settings: options.Settings = None,
    workers: options.Workers = None,
    address: options.Address = None,
    as_json: Json = False,
) -> None:
    """Measure a policy on scenarios that training never sees.

    Example: rlsys evaluate lqr --job helicopter --scenarios 64
    """
    result = rlsys.evaluate(**options.arguments(locals()))
    names = {"return": "mean return", "interval": "95% interval"}
    names |= {key: key for key in result if key.startswith("info_")}
    rows = [(names.get(key, key.replace("_", " ")), value) for key, value in result.items()]
    rows = [row for row in rows if row[0] != "warnings"]  # They have been logged.
    if not result["digest"]:
        rows = [row for row in rows if row[0] not in ("iteration", "steps", "digest")]
    emit(result, table(("", "value"), rows), as_json)
