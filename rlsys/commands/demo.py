"""The main job from end to end: each result beside its baseline, and a report of them all."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rlsys.commands.evaluate import evaluate
from rlsys.commands.launch import session
from rlsys.commands.train import train
from rlsys.core.errors import InputError
from rlsys.execution.config import count_workers
from rlsys.report.page import write_report
from rlsys.runtime.replaying import replay
from rlsys.store.default_out import default_out
from rlsys.store.folder import is_uri

logger = logging.getLogger("rlsys")

_GAMES = 16
_UNSHAPED = {"language.potential": "none"}
# The job's own task is so easy that it is learned without a route too.
_KEY = {"env.options.task": 13, "language.goal": "get the key"}
_RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "helicopter": ("helicopter", {}),
    "montezuma": ("montezuma", {}),
    "montezuma-unshaped": ("montezuma", _UNSHAPED),
    "goal": ("montezuma-goal", _KEY),
    "goal-unshaped": ("montezuma-goal", _KEY | _UNSHAPED),
}


def demo(
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    on_iteration: Callable[[Any, dict[str, Any]], None] | None = None,
    on_trained: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """Return the `report`, and `rows` of (what, unit, result, baseline, its result).

    Args:
        on_trained: Called as each run ends, which may be before its `steps`.
    """
    workers = count_workers(workers, None, 2)
    if is_uri(str(out)):
        raise InputError("The demo writes its report beside its runs. Give a local --out.")
    out = Path(out).expanduser() if out else default_out("demo", resume=False)
    results = {}
    with session(workers, None, []):
        for name, (job, own) in _RUNS.items():
            logger.info(f"Training {name}.")
            settings = {**(overrides or {}), **own}
            results[name] = train(
                job, settings, workers=workers, out=out / name, on_iteration=on_iteration
            )
            if on_trained:
                on_trained()
    logger.info("Evaluating, and drawing the report.")
    hover = results["helicopter"].run
    fly = partial(
        evaluate, job="helicopter", overrides={"rollout.shard_size": 32}, scenarios=32, workers=0
    )
    costs = [-fly(pilot)["reward_per_step"] for pilot in (hover, "stock")]
    rows: list[tuple[str, str, float, str, float]] = [
        ("Helicopter hover", "cost per step", costs[0], "stock controller", costs[1])
    ]
    shaped, unshaped = (results[name].successes for name in ("montezuma", "montezuma-unshaped"))
    what = "Montezuma, from an instruction"
    rows.append((what, "successful episodes", shaped, "no shaping", unshaped))
    # Training along a route starts near its end too, so its own successes would flatter it.
    shaped, unshaped = (
        round(_GAMES * evaluate(results[name].run, scenarios=_GAMES, workers=0)["success_rate"])
        for name in ("goal", "goal-unshaped")
    )
    what = "Montezuma, from a goal"
    rows.append((what, f"successes in {_GAMES} games", shaped, "no route", unshaped))
    movies = [replay(hover, beside="stock", stop=100, frames=100, workers=0)]
    movies += [replay(results[name].run, frames=100, workers=0) for name in ("montezuma", "goal")]
    report = out / "report.html"
    write_report(
        [result.run for result in results.values()], report, {m.caption: m.movie for m in movies}
    )
    return {"rows": rows, "runs": str(out), "report": str(report)}
