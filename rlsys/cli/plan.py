"""`rlsys plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rlsys.cli.output import Json, emit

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
    tasks: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TASK]...", help="What to achieve. By default, the PDDL problem's goal."
        ),
    ] = None,
    domain: Annotated[
        str,
        typer.Option(
            help="household, montezuma, the folder of an archive, a PDDL domain's file, or none "
            "for no world model."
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
    seed: Annotated[int, typer.Option(help="Seed for the paper's methods.")] = 0,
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
    given = {key: value for key, value in locals().items() if key != "as_json"}
    from rlsys.commands.plan import plan

    given.update(tasks=tasks or (), done=done or (), failed=failed or ())
    result = plan(**given)
    emit(result, "\n\n".join(map(_as_text, result["plans"])), as_json)


def _as_text(plan: dict[str, Any]) -> str:
    steps = [f"{number:3}. {step}" for number, step in enumerate(plan["steps"], 1)]
    if plan.get("pddl"):
        width = max(map(len, steps))
        steps = [f"{step:{width}}  {pddl}" for step, pddl in zip(steps, plan["pddl"], strict=True)]
        steps.append("  No plan costs less." if plan["optimal"] else "  A cheaper plan may exist.")
    goal = [f"  Goal: {'; '.join(plan['goal'])}"] if plan["goal"] else []
    return "\n".join([plan["task"], *goal, *(steps or [f"  No plan. {plan.get('reason', '')}"])])
