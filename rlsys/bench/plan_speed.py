"""Time `corrected` with the shared key-value cache, and with the prompt encoded for every sample.

Example: python -m rlsys.bench.plan_speed "make tea" --model openai-community/gpt2
"""

import time
from pathlib import Path

import typer

from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner
from rlsys.planning.request import Models, Request


def main(
    tasks: list[str],
    actions: Path | None = None,
    examples: Path | None = None,
    model: str | None = None,
) -> None:
    domain, planner = load_domain("household", actions, examples), Planner(Models.choose(model))
    requests = [Request(task, domain, "corrected") for task in tasks]
    planner.plan(requests[0])
    plans, seconds = [], []
    for planner.model.shares_cache in (True, False):
        began = time.process_time()
        plans.append([planner.plan(request).steps for request in requests])
        seconds.append(time.process_time() - began)
    print(
        f"{sum(map(len, plans[0]))} steps. Shared: {seconds[0]:.1f} CPU s. Re-encoded: "
        f"{seconds[1]:.1f} CPU s, {seconds[1] / seconds[0]:.1f} times as long. "
        f"Same plans: {plans[0] == plans[1]}."
    )


if __name__ == "__main__":
    typer.run(main)
