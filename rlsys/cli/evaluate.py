"""`rlsys evaluate`."""

import rlsys
from rlsys.cli import options
from rlsys.cli.compare import games_table
from rlsys.cli.output import Json, emit, table

#: The warnings have been logged, and the others have tables of their own.
_APART = "warnings", "policies", "agents", "against random"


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
    rows = [row for row in rows if row[0] not in _APART]
    if not result["digest"]:
        rows = [row for row in rows if row[0] not in ("iteration", "steps", "digest")]
    parts = [table(("", "value"), rows)]
    if len(policies := result.get("policies", {})) > 1:
        each = [(name, own["return"], own["interval"]) for name, own in policies.items()]
        parts.append(table(("policy", "return", "95% interval"), each))
    if "against_random" in result:
        parts.append(f"As A, against random play:\n{games_table(result['against_random'])}")
    emit(result, "\n\n".join(parts), as_json)
