"""How good is a plan? The planner against the shortest plan and against REINFORCE, task by task.

Example: python -m rlsys.bench.household --seeds 3
"""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import typer

import rlsys
from rlsys.envs.household.env import HouseholdEnv
from rlsys.envs.household.goals import GOALS, find_goal, shortest_plan
from rlsys.envs.household.home import home
from rlsys.planning.domains import load_domain
from rlsys.planning.planner import Planner
from rlsys.planning.request import Request


class TaskOutcome(NamedTuple):
    #: The steps that it took to complete the task, or None if it was not completed.
    steps: int | None
    #: The environment steps that were spent on learning.
    samples: int = 0


def follow(task: str, plan: Sequence[str]) -> TaskOutcome:
    """Carry out a whole plan. It succeeds if every step is possible and the goal then holds."""
    state = home().start
    for step in plan:
        if (after := home().after(state, step)) is None:
            return TaskOutcome(None)
        state = after
    return TaskOutcome(len(plan) if find_goal(task).holds(state) else None)


def learn(task: str, plan: Sequence[str], seed: int, steps: int) -> TaskOutcome:
    """Train until the likeliest actions do the task, guided by `plan` unless it is empty."""
    guidance = {"instruction": ", then ".join(plan)} if plan else {"potential": "none"}
    overrides = {"seed": seed, "steps": steps, "env.options.task": task, "language": guidance}
    overrides |= {"evaluation.every": 1, "evaluation.scenarios": 2, "evaluation.actions": "greedy"}

    def watch(_: Any, metrics: dict[str, Any]) -> None:
        if metrics["evaluation_success_rate"] == 1:
            raise rlsys.StopTraining

    with tempfile.TemporaryDirectory() as folder:
        run = rlsys.train("household", overrides, workers=0, out=folder, on_iteration=watch)
        return TaskOutcome(_play(task, rlsys.load_policy(folder)), run.steps)


def _play(task: str, policy: Callable[[Any], Any]) -> int | None:
    env = HouseholdEnv(task)
    observation, steps, success, truncated = env.reset()[0], 0, False, False
    while not (success or truncated):
        observation, _, success, truncated, _ = env.step(policy(observation))
        steps += 1
    return steps if success else None


def _cell(outcomes: Sequence[TaskOutcome]) -> str:
    solved = [outcome.steps for outcome in outcomes if outcome.steps is not None]
    steps = f", {statistics.median(solved):g} steps" if solved else ""
    samples = statistics.median(outcome.samples for outcome in outcomes)
    return f"{len(solved)}/{len(outcomes)}{steps}" + (f", {samples:,.0f}" if samples else "")


def main(
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    steps: Annotated[int, typer.Option(min=1, help="The most that one run may use.")] = 20_000,
) -> None:
    planner, domain = Planner(), load_domain("household")
    print("| Task | Shortest | Planner | From scratch | Guided |")
    for task, goal in GOALS.items():
        plan = planner.plan(Request(task, domain)).steps
        cells = [
            _cell([follow(task, plan)]),
            _cell([learn(task, (), seed, steps) for seed in range(seeds)]),
            _cell([learn(task, plan, seed, steps) for seed in range(seeds)]),
        ]
        print(f"| {task} | {len(shortest_plan(goal))} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
