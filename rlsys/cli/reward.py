"""`rlsys reward`: fit a language reward model, see how it reads, and measure what it gains."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlsys.cli.options import Address, Resume, Settings, Workers, overrides_of
from rlsys.cli.output import Json, emit, table
from rlsys.core.errors import InputError, RunError

if TYPE_CHECKING:
    from rlsys.envs.batch import BatchEnv

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)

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
    seed: Annotated[int, typer.Option(min=0, help="Names the randomness of the fit.")] = 0,
    as_json: Json = False,
) -> None:
    """Fit a reward model on your described clips, or else on captions made by rule.

    Example: rlsys reward fit --actions clips.txt --descriptions sentences.tsv --out my.safetensors
    """
    from rlsys.core.files import write_atomically
    from rlsys.envs.recipe import EnvRecipe
    from rlsys.job.load import load_job
    from rlsys.language.clips import read_clips
    from rlsys.language.fitting import action_names, fit_by_rule, fit_on_clips
    from rlsys.language.model import require_free
    from rlsys.lm.pretrained import DEFAULT_ENCODER

    if (actions is None) != (descriptions is None):
        raise InputError("Give both --actions and --descriptions, or neither.")
    require_free(out)
    unmatched: list[int] = []
    loaded = load_job(job, overrides_of(settings))
    with closing(EnvRecipe.of(loaded.env, loaded.folder).build()) as env:
        if actions and descriptions:
            clips, unmatched = read_clips(actions, descriptions, action_names(env))
            model = fit_on_clips(env, clips, encoder or DEFAULT_ENCODER, seed)
        else:
            model = fit_by_rule(env, ("ordered", "frequency"), encoder or DEFAULT_ENCODER, seed)
    write_atomically(out, model.to_bytes())
    parts = model.card.potentials
    rows = [(name, part["data"], part["accuracy"]) for name, part in parts.items()]
    emit(
        {"model": str(out), "sha256": model.digest(), "potentials": parts, "unmatched": unmatched},
        f"{table(('potential', 'fitted on', 'held-out accuracy'), rows)}\nModel: {out}",
        as_json,
    )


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
    scenario: Annotated[
        int, typer.Option(min=0, help="The evaluation scenario of --run or --play.")
    ] = 0,
    model: Annotated[Path | None, typer.Option(help="A file from `rlsys reward fit`.")] = None,
    potential: Annotated[str | None, typer.Option(help="ordered (default) or frequency.")] = None,
    job: Annotated[str | None, typer.Option(help="Default: the run's job, or montezuma.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Show how an instruction is read, and its potential along some moves.

    Example: rlsys reward score "before you go left, climb down" --moves DOWN,DOWN,DOWN,LEFT
    """
    from rlsys.core.scenarios import Purpose, Scenario
    from rlsys.envs.recipe import EnvRecipe
    from rlsys.job.load import load_job
    from rlsys.language.fitting import action_names
    from rlsys.language.recording import play_actions
    from rlsys.language.reward import prepare
    from rlsys.language.scoring import describe, intended_events
    from rlsys.rollout.play import roll_out
    from rlsys.runtime.matches import find_players

    if sum(source is not None for source in (moves, actions or clip, run)) > 1:
        raise InputError("Give only one of --moves, --actions with --clip, and --run.")
    given = {"instruction": instruction, "potential": potential, "model": model and str(model)}
    overrides = overrides_of(settings) | {
        f"language.{key}": value for key, value in given.items() if value is not None
    }
    overrides["language.goal"] = None
    loaded, players = (
        find_players([run], job, overrides)
        if run
        else (load_job(job or "montezuma", overrides), [])
    )
    assert loaded.language
    luck = Scenario(loaded.seed, Purpose.EVALUATE, scenario)
    with closing(EnvRecipe.of(loaded.env, loaded.folder).build()) as env:
        names, taken = action_names(env), _given_moves(env, moves, actions, clip)
        # The published credit bounds the frequency potential, which makes it easier to read.
        reward = prepare(loaded.language.model_copy(update={"credit": "published"}), env)
        if reward is None:
            raise InputError("The potential is none. Give --potential ordered or frequency.")
        events = None
        if players:
            policy = players[0].build(env, loaded.env.id, loaded.evaluation.actions != "sampled")
            episode = roll_out(env, policy, [luck], loaded.evaluation.horizon or env.horizon)
            played, seen, _ = episode.language_inputs()
            taken, events = played[:, 0].tolist(), None if seen is None else seen[:, 0]
        elif play and taken and env.event_names:
            events = play_actions(env, taken, luck.reset_seed)
            taken = taken[: len(events)]
        elif env.event_names:
            events = intended_events(taken, names, env.event_names)
    result = describe(reward, taken, events, names)
    emit(result, _score_text(result), as_json)


@app.command()
def benchmark(
    out: Annotated[str, typer.Option(help="The benchmark's folder or URI.")],
    instructions: Annotated[
        Path | None, typer.Option(help="Lines of a task, a tab, and an instruction.")
    ] = None,
    arms: Annotated[
        str, typer.Option(help="Which of none, published, frequency, ordered and wrong to run.")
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
    from rlsys.bench.language import choose_instructions, run_benchmark
    from rlsys.report.progress import Progress

    with Progress("trials") as progress:
        result = run_benchmark(
            choose_instructions(instructions, tasks),
            arms,
            seeds,
            out,
            {"steps": steps} | overrides_of(settings),
            resume=resume,
            workers=workers,
            address=address,
            on_progress=progress.update,
        )
    columns = result["arms"]
    rows = [
        (task, *(arm["tasks"].get(task) for arm in columns.values()))
        for task in result["instructions"]
    ]
    rows += [
        (key.replace("_", " "), *(arm[key] for arm in columns.values()))
        for key in ("total", "total_interval", "ratio", "ratio_interval", "learned")
    ]
    emit(result, f"{table(('task', *columns), rows)}\n\nTable: {result['table']}", as_json)
    if result["failed"]:
        raise RunError(f"{result['failed']} run(s) failed. Add --resume to try them again.")


def _given_moves(
    env: "BatchEnv", moves: str | None, actions: Path | None, clip: str | None
) -> list[int]:
    from rlsys.core.errors import suggest
    from rlsys.language.clips import parse_actions, read_actions
    from rlsys.language.fitting import action_names

    if actions and clip:
        clips = read_actions(actions, action_names(env))
        if clip.lower() not in clips:
            raise InputError(f"{actions} has no clip {clip!r}. {suggest(clip, clips)}")
        return clips[clip.lower()].tolist()
    if actions or clip:
        raise InputError("Give both --actions and --clip.")
    try:
        return parse_actions(moves or "", action_names(env))
    except ValueError as error:
        raise InputError(f"--moves: {error}") from None


def _score_text(result: dict[str, Any]) -> str:
    steps = [
        (
            step["text"],
            ", ".join(step["events"]) or "(nothing: earns no reward)",
            step["times"],
            step["confidence"],
        )
        for step in result["steps"]
    ]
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
