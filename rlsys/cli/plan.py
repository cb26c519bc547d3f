"""`rlsys plan`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rlsys.cli.output import Json, emit
from rlsys.core.errors import InputError

if TYPE_CHECKING:
    from rlsys.planning.request import Answer, Request

Model = Annotated[
    str | None,
    typer.Option(
        help="A causal language model: a Hugging Face name, a folder, or the URL of an "
        "OpenAI-compatible server."
    ),
]
Encoder = Annotated[
    str | None, typer.Option(help="A sentence encoder: a Hugging Face name, or a folder.")
]


def command(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help="What to achieve.")],
    domain: Annotated[
        str,
        typer.Option(
            help="household, montezuma, a PDDL domain's file, or none for no world model."
        ),
    ] = "household",
    problem: Annotated[
        Path | None, typer.Option(help="For a PDDL domain: its objects and their first state.")
    ] = None,
    actions: Annotated[
        Path | None, typer.Option(help="Your admissible actions, as JSON or one on each line.")
    ] = None,
    examples: Annotated[
        Path | None, typer.Option(help="Your example plans, as JSON or text.")
    ] = None,
    method: Annotated[
        str,
        typer.Option(
            help="combined, which understands and then searches; nearest; or the paper's vanilla, "
            "translated or corrected."
        ),
    ] = "combined",
    done: Annotated[
        list[str] | None, typer.Option(help="A step already done. Repeat it, in order.")
    ] = None,
    failed: Annotated[
        list[str] | None, typer.Option(help="A step that failed, to plan without. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Names the samples of the paper's methods.")] = 0,
    model: Model = None,
    encoder: Encoder = None,
    address: Annotated[
        str | None, typer.Option(help="Ask the planner served on this cluster: HOST:PORT, or auto.")
    ] = None,
    name: Annotated[str, typer.Option(help="Which served planner to ask.")] = "planner",
    as_json: Json = False,
) -> None:
    """Turn tasks in English into steps that can be carried out.

    Example: rlsys plan "put the milk on the table" "make coffee"
    """
    from rlsys.planning.domains import load_domain
    from rlsys.planning.request import Models, Request

    if address is not None and (model or encoder):
        raise InputError(
            "A served planner keeps the models that it was started with. Give --model and "
            "--encoder to `rlsys serve start`, or leave out --address."
        )
    loaded = load_domain(domain, actions, examples, problem)
    history = tuple(done or ()), tuple(failed or ())
    requests = [Request(task, loaded, method.lower(), seed, *history) for task in tasks]
    if address is None:
        from rlsys.planning.planner import Planner

        planner = Planner(Models.choose(model, encoder))
        answers = [planner.plan(request) for request in requests]
    else:
        answers = _ask(address, name, requests)
    plans = [
        {"task": task, "goal": list(goal), "steps": list(steps)}
        | ({"reason": reason} if reason else {})
        for task, steps, reason, goal in answers
    ]
    emit({"plans": plans}, "\n\n".join(map(_as_text, answers)), as_json)


def _ask(address: str, name: str, requests: Sequence["Request"]) -> list["Answer"]:
    from rlsys.execution.connect import connect

    with connect(address, 0):
        from rlsys.execution.planner_service import require_planner

        planner = require_planner(name)
        return [planner.plan(request) for request in requests]


def _as_text(answer: "Answer") -> str:
    steps = [f"{number:3}. {step}" for number, step in enumerate(answer.steps, 1)]
    goal = [f"  Goal: {'; '.join(answer.goal)}"] if answer.goal else []
    return "\n".join([answer.task, *goal, *(steps or [f"  No plan. {answer.reason}"])])
