"""`rlsys bench`: choose the measurement, and store its result."""

import importlib.util
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError, require_within
from rlsys.execution.crew import count_workers
from rlsys.runtime.launch import result_folder
from rlsys.store.results import require_free, write_result

logger = logging.getLogger("rlsys")

SPEED_JOBS = ("bench-helicopter", "bench-montezuma", "montezuma-pixels", "bench-hopper")


def benchmark(
    job: str | Path | Sequence[str | Path] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    scaling: bool = False,
    chaos: int = 0,
    race: bool = False,
    rllib: bool = True,
    seconds: float = 3.0,
    repeats: int = 3,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Measure the speed of some jobs, or else one's `scaling`, `race` or run with `chaos` faults.

    Args:
        seconds: The length of each measurement, of which each contender gets `repeats`.
        out: A folder for result.json and a plot.
    """
    names = [str(name) for name in ([job] if isinstance(job, str | Path) else job or ())]
    require_within("--chaos", chaos, 0)
    require_within("--seconds", seconds, 0.01)
    require_within("--repeats", repeats, 1)
    overrides, folder = overrides or {}, result_folder(out)
    workers = count_workers((32 if scaling else 2) if workers is None else workers, address, 0)
    if (modes := scaling + bool(chaos) + race) > 1 or (modes and (len(names) > 1 or not workers)):
        raise InputError(
            "Give one of --scaling, --chaos and --race, with one job and some workers."
        )
    if folder and not (chaos or race):
        require_free(folder, "plot.png")
    if address and (chaos or race):
        raise InputError("--chaos and --race start their own processes here. Drop --address.")
    # RLlib starts a stock Ray if there is none, and Ray Tune needs pandas.
    if rllib and not (workers and all(map(importlib.util.find_spec, ("tree", "pandas", "lz4")))):
        logger.info('RLlib is left out. It needs workers, and the "rllib" extra.')
        rllib = False
    name = names[0] if names else "bench-sleep" if scaling else "helicopter"
    # Each is imported only when chosen, so that it weighs on no other's time or memory.
    if scaling:
        from rlsys.bench.scaling import measure_scaling

        result = measure_scaling(name, overrides, seconds=seconds, workers=workers, address=address)
    elif chaos:
        from rlsys.bench.chaos import run_chaos

        result = run_chaos(name, overrides, faults=chaos, workers=workers)
    elif race:
        from rlsys.bench.race import run_race

        result = run_race(name, overrides, repeats=repeats, rllib=rllib, workers=workers)
    else:
        from rlsys.bench.speed import measure_speed

        turns: dict[str, Any] = {"seconds": seconds, "repeats": repeats, "rllib": rllib}
        result = measure_speed(
            names or SPEED_JOBS, overrides, **turns, workers=workers, address=address
        )
    if folder:
        write_result(folder, result)
    if folder and not (chaos or race):
        from rlsys.report.charts import result_png

        folder.create("plot.png", result_png(result))
    return result
