"""From the names on a command line to policies that play on workers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError, suggest
from rlsys.execution.crew import Crew, count_workers
from rlsys.job.load import load_job, with_overrides
from rlsys.job.schema import MAX_EPISODES, Job
from rlsys.rollout.episodes import EpisodeWorker, Match
from rlsys.rollout.players import BUILT_IN, Learned, Player, Scripted
from rlsys.rollout.pool import Pool
from rlsys.runtime.launch import open_pool, session
from rlsys.store.folder import is_uri, without_secrets
from rlsys.store.run import Run, split_checkpoint


def open_run(name: str | Path) -> Run | None:
    """Return the run that POLICY names, or None if it names a controller or a function."""
    location, _ = split_checkpoint(name)
    if str(name) in BUILT_IN:
        return None
    if is_uri(location) or Path(location).expanduser().exists():
        return Run.open(location)
    if ":" in location and "/" not in location:
        return None
    raise InputError(
        f"There is no policy {name}. Give a run's folder, module:function, or a built-in "
        f"name. {suggest(location, BUILT_IN)}"
    )


def find_players(
    names: Sequence[str | Path], job: str | Path | None, overrides: Mapping[str, Any] | None
) -> tuple[Job, list[Player]]:
    """Load the policies, and the job, which is by default that of the first run among them."""
    runs = [open_run(name) for name in names]
    if job is not None:
        loaded = load_job(job, overrides)
    elif first := next(filter(None, runs), None):
        loaded = with_overrides(first.job, overrides)
    else:
        raise InputError(f"{names[0]} comes with no job. Say where to play it, with --job.")
    return loaded, [
        Learned(without_secrets(str(name)), *run.policy(split_checkpoint(name)[1]))
        if run
        else Scripted(str(name), loaded.folder)
        for name, run in zip(names, runs, strict=True)
    ]


def check_count(option: str, count: int, least: int) -> int:
    if not least <= count <= MAX_EPISODES:
        raise InputError(f"{option} cannot be {count}. Give from {least} to {MAX_EPISODES:,}.")
    return count


def check_matches(matches: Sequence[Match]) -> None:
    """Refuse a policy that doesn't fit its environment, before Ray starts."""
    EpisodeWorker(matches).close()


@contextmanager
def playing(
    matches: Sequence[Match], scenarios: int, workers: int | None, address: str | None
) -> Iterator[Pool]:
    """Check the matches, and start workers that can play any of them."""
    check_matches(matches)
    shards = sum(len(match.shards(0, scenarios)) for match in matches)
    workers = count_workers(workers, address, shards)
    jobs, names = [match.job for match in matches], [match.player.reference for match in matches]
    advice = "repeat the command with --workers 0"
    crew = Crew(partial(EpisodeWorker, matches), workers, jobs[0].runtime, bool(address), advice)
    with session(workers, address, jobs, names), open_pool(crew) as pool:
        yield pool
