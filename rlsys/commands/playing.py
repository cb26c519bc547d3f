"""From the names on a command line to policies that play on workers."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlsys.analysis.evaluate import EvaluationPool
from rlsys.commands.launch import running
from rlsys.commands.load import stored_player
from rlsys.commands.worker_count import workers_for
from rlsys.core.errors import InputError, require_within, suggest
from rlsys.core.files import what_is
from rlsys.core.scenarios import Purpose
from rlsys.core.threads import single_threaded
from rlsys.envs.factory import EnvFactory
from rlsys.envs.spaces import has_pictures
from rlsys.job.load import JobSource, load_job
from rlsys.job.schema import MAX_EPISODES, Job
from rlsys.migrations import as_begun
from rlsys.repro.env_check import check_env, checked, is_stock, other_order
from rlsys.repro.portably import require_kernels
from rlsys.sampling.action_choice import fixed_choice
from rlsys.sampling.evaluator import CHOICE_SCENARIOS, Evaluation, Evaluator, PlayRequest
from rlsys.sampling.loaded_policy import LoadedPolicy
from rlsys.sampling.players import BUILT_IN, Learned, Player, Routes, Scripted
from rlsys.store.folder import is_uri, without_secrets
from rlsys.store.run import Run, split_checkpoint
from rlsys.training.stopping import Target

if TYPE_CHECKING:
    from rlsys.agents.lineup import Lineups

#: A run's folder, a built-in name, `module:function`, a function, or a loaded policy.
PolicySource = str | Path | Callable[..., Any]
#: Work that cannot take longer is done in about the time that Ray needs to start.
_BRIEF_S = 8.0
_TIMED_EPISODES, _TIMED_STEPS = 8, 16


def open_run(name: str | Path) -> Run | None:
    """Return the run that POLICY names, or None if it names a controller or a function."""
    if not isinstance(name, str | PathLike):
        raise InputError(
            f"A policy cannot be a {type(name).__name__}. Give a run's folder, such as a result's "
            "`run`, a function from an observation to an action, or a policy from load_policy."
        )
    location, _ = split_checkpoint(name)
    if str(name) in BUILT_IN:
        return None
    if location.endswith(".py") and what_is(location) == "a file":
        raise InputError(
            f"{location} is a Python file. Name a policy in it as {Path(location).stem}:FUNCTION."
        )
    if is_uri(location) or what_is(location):
        return Run.open(location)
    if ":" in location and "/" not in location:
        return None
    raise InputError(
        f"There is no policy {name}. Give a run's folder, module:function, or a built-in "
        f"name. {suggest(location, BUILT_IN)}"
    )


def find_players(
    names: Sequence[PolicySource], job: JobSource | None, overrides: Mapping[str, Any] | None
) -> tuple[Job, list[Player]]:
    """Load the policies, and the job, which is by default that of the first that has one."""
    runs = [None if callable(name) else open_run(name) for name in names]
    jobs: Iterator[Any] = (
        name.job if isinstance(name, LoadedPolicy) else run and as_begun(run, run.job.folder)
        for name, run in zip(names, runs, strict=True)
    )
    if (job := next(filter(None, jobs), None) if job is None else job) is None:
        raise InputError(
            f"{_name_of(names[0])} comes with no job. Say where to play it, with "
            f"{'job=' if callable(names[0]) else '--job'}."
        )
    if all(isinstance(name, LoadedPolicy) and not name.greedy for name in names):
        overrides = {"evaluation.actions": "sampled", **(overrides or {})}
    loaded = load_job(job, overrides)
    require_kernels([loaded])
    if len(runs) > 1 and any(run and not run.learns for run in runs):
        raise InputError(
            "An archive's routes have a seed of their own, so they cannot meet another policy's "
            "scenarios. Train a policy along one, with --set route.archive=FOLDER."
        )
    return loaded, [
        _stored(str(name), run, loaded) if run else _given(name, loaded)
        for name, run in zip(names, runs, strict=True)
    ]


def _given(policy: PolicySource, job: Job) -> Player:
    if isinstance(policy, LoadedPolicy):
        return _in_job(policy.learned, policy.job, job)
    return Scripted(_name_of(policy), job.folder, policy if callable(policy) else None)


def _name_of(policy: PolicySource) -> str:
    if not callable(policy):
        return str(policy)
    named: Any = policy if hasattr(policy, "__qualname__") else type(policy)
    return f"{named.__module__}:{named.__qualname__}"


def _stored(name: str, run: Run, job: Job) -> Learned | Routes:
    if not run.learns:
        from rlsys.exploring.stored import routes_player

        return routes_player(without_secrets(name), run, job)
    player = _in_job(stored_player(name, run), run.job, job)
    if warning := _unfinished(run, player.iteration or 0, player.steps):
        logging.getLogger("rlsys").warning(warning)
    return replace(player, unfinished=warning)


def _in_job(player: Learned, own: Job, job: Job) -> Learned:
    """The deed that ends its episodes means nothing in another environment."""
    return player if job.env.id == own.env.id else replace(player, until=None)


def _unfinished(run: Run, iteration: int, steps: int | None) -> str | None:
    stored = run.steps() or 0
    if stored >= run.job.steps or run.content["ended"] or Target(run.job, run.metrics()).reached:
        return None
    return (
        f"The run {run.folder} did not finish: it has stored {stored:,} of its {run.job.steps:,} "
        "steps, so it failed, was stopped or is still training. The policy played is that of "
        f"iteration {iteration:,}{', before any training' * (steps == 0)}. To finish the run, "
        "repeat its command with --resume."
    )


def evaluated(job: Job, player: Player) -> Evaluation:
    """Return a player in a job's environment, as the job evaluates it."""
    if isinstance(player, Learned | Scripted) and (lineups := lineups_of(job, [player])):
        player = lineups.alone(player)
    env_factory = getattr(player, "env_factory", None) or checked(
        EnvFactory.of(job.env, job.folder)
    )
    samples = player.learned is not None and not player.learned.spec.deterministic
    greedy = fixed_choice(job.evaluation.actions, samples)
    return Evaluation(env_factory, player, job.seed, job.rollout, job.evaluation.horizon, greedy)


def lineups_of(job: Job, players: Sequence[Player]) -> "Lineups | None":
    """Return what seats players in the job's environment, if that is a game."""
    if check_env(env_factory := EnvFactory.of(job.env, job.folder)).agents == 1:
        return None
    from rlsys.agents.lineup import Lineups

    return Lineups(job, checked(env_factory), players)


def as_trained(job: Job, player: Player, greedy: bool = False) -> Evaluation:
    """Return a player in episodes as long as those of training."""
    return replace(evaluated(job, player), horizon=job.rollout.horizon, greedy=greedy)


def count_scenarios(job: Job, scenarios: int | None, least: int = 2) -> int:
    count = job.evaluation.scenarios if scenarios is None else scenarios
    return check_count("--scenarios", count, least)


def check_count(option: str, count: int, least: int) -> int:
    require_within(option, count, least, MAX_EPISODES)
    return count


def check_evaluations(evaluations: Sequence[Evaluation]) -> None:
    """Refuse a policy that doesn't fit its environment, before Ray starts."""
    Evaluator(evaluations).close()


def is_brief(evaluations: Sequence[Evaluation], scenarios: int) -> bool:
    """Time a few steps, to say whether this process should play the scenarios by itself.

    A user's code might hang or crash, and so gets workers however little there is to do.
    """
    if not all(
        is_stock(e.env_factory) and ":" not in str(e.player.references) for e in evaluations
    ):
        return False
    seconds = 0.0
    with closing(Evaluator(evaluations)) as worker, single_threaded():
        for which, (evaluation, env) in enumerate(zip(evaluations, worker.envs, strict=True)):
            if has_pictures(env.observation_space):  # Even the timing would take a while.
                return False
            request = PlayRequest(which, most_steps=_TIMED_STEPS)
            shard = evaluation.shards(0, _TIMED_EPISODES, Purpose.PROBE)[0]
            # The first try may have had to load something, and any to wait for a core.
            tries = (worker.play(request, shard, False) for _ in range(3))
            episodes = scenarios + 2 * CHOICE_SCENARIOS * (evaluation.greedy is None)
            step_s = min(sum(each.seconds.values()) / len(each.rewards) for each in tries)
            seconds += step_s * episodes * (evaluation.horizon or env.horizon)
    return seconds < _BRIEF_S


def choose_workers(
    evaluations: Sequence[Evaluation], scenarios: int, workers: int | None, address: str | None
) -> int:
    """Check the user's count of workers, or choose one, which is 0 for brief work."""
    if workers is None and not address and is_brief(evaluations, scenarios):
        return 0
    return workers_for(
        workers, address, evaluations[0].shards(0, scenarios), evaluations[0].env_factory
    )


@contextmanager
def playing(
    jobs: Sequence[Job],
    evaluations: Sequence[Evaluation],
    scenarios: int,
    workers: int | None,
    address: str | None,
) -> Iterator[EvaluationPool]:
    """Check the evaluations of some jobs, and start workers that can play any of them."""
    check_evaluations(evaluations)
    workers = choose_workers(evaluations, scenarios, workers, address)
    if not workers and (
        cause := next(filter(None, (other_order(m.env_factory) for m in evaluations)), "")
    ):
        logging.getLogger("rlsys").warning(f"This is not reproducible: {cause}.")
    names = [name for evaluation in evaluations for name in evaluation.player.references]
    factory, advice = partial(Evaluator, evaluations), "repeat the command with --workers 0"
    with running(factory, jobs, workers, address, names, reproduce=advice) as pool:
        yield EvaluationPool(pool, evaluations)
