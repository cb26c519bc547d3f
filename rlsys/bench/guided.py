"""What is one sentence worth elsewhere? Steps to 90% success, with and without it.

Example: python -m rlsys.bench.guided jobs/packages/taxi-guided.toml --seeds 3
"""

import tempfile
from typing import Annotated, Any

import typer

import rlsys

_SHARE, _EPISODES = 0.9, 100


def steps_to_succeed(job: str, overrides: dict[str, Any]) -> tuple[int | None, float]:
    """Return when the last 100 episodes first succeeded so often, if ever, and the policy's rate.

    Short episodes end first, so the rate is measured anew, on scenarios that training never saw.
    """
    totals, reached = [(0, 0)], None

    def watch(_: Any, metrics: dict[str, Any]) -> None:
        nonlocal reached
        totals.append((ended := metrics["episodes"], won := metrics["successes"]))
        earlier = [(e, w) for e, w in totals if ended - e >= _EPISODES]
        if earlier and won - earlier[-1][1] >= _SHARE * (ended - earlier[-1][0]):
            reached = metrics["steps"]
            raise rlsys.StopTraining

    with tempfile.TemporaryDirectory() as folder:
        rlsys.train(job, overrides, workers=0, out=folder, on_iteration=watch)
        sampled = {"evaluation.actions": "sampled"}
        found = rlsys.evaluate(folder, overrides=sampled, scenarios=_EPISODES // 2, workers=0)
    return reached, found["success_rate"]


def main(
    job: str,
    seeds: Annotated[int, typer.Option(min=1)] = 1,
    steps: Annotated[int, typer.Option(min=1, help="The most that one run may use.")] = 400_000,
) -> None:
    print("| Potential | Seed | Steps | Success then |")
    for potential in ("ordered", "none"):
        for seed in range(seeds):
            keys = {"seed": seed, "steps": steps, "language.potential": potential}
            reached, rate = steps_to_succeed(job, keys)
            cell = f"{reached:,}" if reached else f"over {steps:,}"
            print(f"| {potential} | {seed} | {cell} | {rate:.0%} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
