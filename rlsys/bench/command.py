"""`rlsys bench`: choose the measurement, and store its result."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlsys.bench.peers.harness import LIBRARIES, available, library_of
from rlsys.bench.race import DEFAULT, TUNED, run_race
from rlsys.commands.launch import result_folder
from rlsys.core.errors import InputError, require_within, suggest
from rlsys.execution.config import count_workers
from rlsys.job.load import load_job
from rlsys.store.results import require_free, write_result

SPEED_JOBS = (
    "bench-helicopter",
    "bench-montezuma",
    "montezuma-pixels",
    "bench-hopper",
    "Hopper-v5",
)


def benchmark(
    job: str | Path | Sequence[str | Path] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    scaling: bool = False,
    chaos: int = 0,
    race: bool = False,
    rllib: bool = True,
    only: str | Sequence[str] | None = None,
    target: float | None = None,
    limit: float = 300.0,
    margin: float = 10.0,
    seconds: float = 3.0,
    repeats: int = 3,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Measure the speed of some jobs, or else one's `scaling`, `race` or run with `chaos` faults.

    Args:
        job: For speed or a race, an environment's id stands for the job of PPO's defaults.
        only: What to measure beside training, as a list or with commas. By default all that can be.
        target: The return that ends a race. By default the environment's threshold.
        limit: The seconds after which a contender in a race is stopped.
        margin: A peer is also stopped when it has taken this many times as long as rlsys.
        seconds: The length of each measurement, of which each contender gets `repeats`.
        out: A folder for result.json and a plot.
    """
    names = [str(name) for name in ([job] if isinstance(job, str | Path) else job or ())]
    require_within("--chaos", chaos, 0)
    require_within("--seconds", seconds, 0.01)
    require_within("--repeats", repeats, 1)
    require_within("--limit", limit, 0)
    require_within("--margin", margin, 1)
    if target is not None and not (race and math.isfinite(target)):
        raise InputError("--target is the return that ends a race. Give a number, and --race.")
    overrides, folder = overrides or {}, result_folder(out)
    workers = count_workers((32 if scaling else 2) if workers is None else workers, address, 0)
    if (modes := scaling + bool(chaos) + race) > 1 or (modes and len(names) > 1):
        raise InputError("Give one of --scaling, --chaos and --race, with one job.")
    if (scaling or chaos) and not workers:
        raise InputError("--scaling and --chaos measure workers. Give some with --workers.")
    if folder and not (chaos or race):
        require_free(folder, "plot.png")
    if address and (chaos or race):
        raise InputError("--chaos and --race start their own processes here. Drop --address.")
    needed, wanted = only is not None, _wanted(only, race)
    peers = [] if scaling or chaos else [who for who in LIBRARIES if rllib or who != "rllib"]
    peers = [who for who in peers if who in map(library_of, wanted)]
    peers = available(peers, needed, workers, bool(address))
    peers = [who for who in wanted if library_of(who) in peers]
    name = names[0] if names else "bench-sleep" if scaling else "helicopter"
    turns: dict[str, Any] = {"seconds": seconds, "repeats": repeats, "workers": workers}
    # Each is imported only when chosen, so that it weighs on no other's time or memory.
    if scaling:
        from rlsys.bench.scaling import measure_scaling

        result = measure_scaling(name, overrides, seconds=seconds, workers=workers, address=address)
    elif chaos:
        from rlsys.bench.chaos import run_chaos

        result = run_chaos(name, overrides, faults=chaos, workers=workers)
    elif race:
        ends: dict[str, Any] = {"target": target, "limit_s": limit, "margin": margin}
        turns = {**turns, "seconds": seconds / 2}
        result = run_race(name, load_job(name, overrides), peers, needed, **ends, **turns)
    else:
        from rlsys.bench.speed import measure_speed

        jobs = {name: load_job(name, overrides) for name in names or SPEED_JOBS}
        collect = "collect" in wanted
        result = measure_speed(jobs, peers, needed, collect=collect, address=address, **turns)
    if folder:
        write_result(folder, result)
    if folder and not (chaos or race):
        from rlsys.report.charts import result_png

        folder.create("plot.png", result_png(result))
    return result


def _wanted(only: str | Sequence[str] | None, race: bool) -> list[str]:
    variants = [who + TUNED for who in LIBRARIES]
    variants += [who + DEFAULT for who, library in LIBRARIES.items() if library.replaying]
    known = ["train", *LIBRARIES, *(variants if race else ["collect"])]
    if only is None:
        return known
    words = re.findall(r"[^,\s]+", only.lower()) if isinstance(only, str) else only
    if unknown := [word for word in words if word not in known]:
        raise InputError(f"--only cannot have {unknown[0]!r} here. {suggest(unknown[0], known)}")
    return [who for who in known if who in words]
