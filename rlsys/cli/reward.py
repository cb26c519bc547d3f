"""`rlsys reward`: fit a language reward model, see how it reads, and measure what it gains."""

from pathlib import Path
from typing import Annotated, Any

import typer

import rlsys
from rlsys.cli.options import Address, Resume, Settings, Workers, arguments
from rlsys.cli.output import Json, emit, table
from rlsys.core.errors import RunError
from rlsys.report.progress import Progress

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)

_SUMMARY = "total total_interval ratio ratio_interval worst_ratio learned runs_learned".split()  # noqa: SIM905
_Job = Annotated[str, typer.Option("--job", help="The job whose environment is meant.")]
_Actions = Annotated[
    Path | None, typer.Option("--actions", help="Lines of a clip's id, then its actions.")
]


@app.callback()
def _overview() -> None:
    """Fit, inspect and benchmark language rewards.

    Example: rlsys reward score "go left, then down" --moves LEFT,LEFT,DOWN
    """


@app.command()
def fit(
    actions: _Actions = None,
    descriptions: Annotated[
        Path | None, typer.Option(help="Lines of a clip's id, a tab, and a sentence.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The model's file.")] = Path("reward-model.safetensors"),
    job: _Job = "montezuma",
    settings: Settings = None,
    encoder: Annotated[
        str | None, typer.Option(help="A sentence encoder's name or folder. Default: MiniLM.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the fit.")] = 0,
    as_json: Json = False,
) -> None:
    """Fit a reward model on your described clips, or else on captions made by rule.

    Example: rlsys reward fit --actions clips.txt --descriptions sentences.tsv --out my.safetensors
    """
    result = rlsys.fit_reward(**arguments(locals()))
    rows = [(name, part["data"], part["accuracy"]) for name, part in result["potentials"].items()]
    text = table(("potential", "fitted on", "held-out accuracy"), rows)
    emit(result, f"{text}\nModel: {out}", as_json)


@app.command()
def score(
    instruction: Annotated[str, typer.Argument(help="What to do, in English.")],
    moves: Annotated[
        str | None, typer.Option(help="Actions by name or number. Each is taken to work.")
    ] = None,
    actions: _Actions = None,
    clip: Annotated[str | None, typer.Option(help="Score this clip of --actions.")] = None,
    play: Annotated[
        bool, typer.Option("--play", help="Play the moves in the job's environment.")
    ] = False,
    run: Annotated[str | None, typer.Option(help="Score an episode of this run's policy.")] = None,
    scenario: Annotated[int, typer.Option(help="The evaluation scenario of --run or --play.")] = 0,
    model: Annotated[Path | None, typer.Option(help="A file from `rlsys reward fit`.")] = None,
    potential: Annotated[str | None, typer.Option(help="ordered (default) or frequency.")] = None,
    job: Annotated[str | None, typer.Option(help="Default: the run's job, or montezuma.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Show how an instruction is read, and its potential along some moves.

    Example: rlsys reward score "before you go left, climb down" --moves DOWN,DOWN,DOWN,LEFT
    """
    result = rlsys.score_reward(**arguments(locals()))
    emit(result, _score_text(result), as_json)


@app.command()
def benchmark(
    out: Annotated[str, typer.Option(help="The benchmark's folder or URI.")],
    instructions: Annotated[
        Path | None, typer.Option(help="Lines of a task, a tab, and an instruction.")
    ] = None,
    arms: Annotated[
        str,
        typer.Option(
            help="Which of none, published, frequency, ordered, wrong, vague, novelty, ppo and "
            "learn to run."
        ),
    ] = "none,published,frequency,ordered",
    tasks: Annotated[str | None, typer.Option(help="Such as 4,7. Default: all.")] = None,
    seeds: Annotated[int, typer.Option(help="Runs for each instruction and arm.")] = 3,
    steps: Annotated[int, typer.Option(help="Steps of each run.")] = 30_000,
    resume: Resume = False,
    settings: Settings = None,
    workers: Workers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Count successful episodes on the 15 tasks of Montezuma's Revenge, with and without language.

    Example: rlsys reward benchmark --tasks 4,8 --arms none,ordered --out benchmarks/language
    """
    with Progress("trials") as progress:
        result = rlsys.benchmark_reward(**arguments(locals()), on_progress=progress.update)
    columns = result["arms"]
    rows = [
        (task, *(arm["tasks"].get(task) for arm in columns.values()))
        for task in result["instructions"]
    ]
    rows += [(key.replace("_", " "), *(arm[key] for arm in columns.values())) for key in _SUMMARY]
    emit(result, f"{table(('task', *columns), rows)}\n\nTable: {result['table']}", as_json)
    if result["failed"]:
        raise RunError(f"{result['failed']} run(s) failed. Add --resume to try them again.")


def _score_text(result: dict[str, Any]) -> str:
    columns = "text", "meaning", "times", "confidence"
    steps = [[step[column] for column in columns] for step in result["steps"]]
    moves = list(zip(result["moves"], result["potential"], result["current_step"], strict=True))
    tables = [
        table(header, rows)
        for header, rows in (
            (("step", "read as", "times", "confidence"), steps),
            (("move", "potential", "step now due"), moves),
        )
        if rows
    ]
    return "\n\n".join(tables) or "There are no steps to show. Give --moves to see the potential."
