"""`rlsys replay`: choose an episode, compute it again, and make a movie of it."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlsys.analysis.evaluate import EvaluationPool
from rlsys.cluster.private import environment
from rlsys.commands.launch import running
from rlsys.commands.playing import (
    as_trained,
    check_evaluations,
    count_scenarios,
    evaluated,
    find_players,
    lineups_of,
    open_run,
    playing,
)
from rlsys.core.errors import InputError, RunError, require_within
from rlsys.core.platform import describe_platform, platform_differences
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.factory import EnvFactory
from rlsys.execution.config import count_workers
from rlsys.execution.pool import Pool, Work
from rlsys.job.redaction import redacting_secrets
from rlsys.job.schema import Job
from rlsys.language.feature import stored_reward
from rlsys.report.destination import check_destination, save
from rlsys.report.frames import FrameSchedule, ShownEpisode, compose
from rlsys.report.movie import SUFFIXES, encode
from rlsys.report.opengl import opengl_settings
from rlsys.report.replay_worker import ReplaySide, ReplayWorker
from rlsys.repro.env_check import checked
from rlsys.sampling.evaluator import Evaluation, PlayRequest
from rlsys.sampling.players import Player
from rlsys.store.run import Run, split_checkpoint
from rlsys.training.preparation import Preparation

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward

logger = logging.getLogger("rlsys")

MAX_FRAMES = 20_000
# Environments that draw with pygame would otherwise greet, and look for a screen and speakers.
_HEADLESS = {
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
}


@dataclass(frozen=True)
class Replay:
    #: The GIF, or the MP4 if `out` names one.
    movie: bytes
    caption: str
    #: What `rlsys replay --json` prints.
    summary: dict[str, Any]


def replay(
    policy: str | Path,
    job: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    scenario: int | str | None = None,
    beside: str | Path | None = None,
    against: str | Path | None = None,
    training: bool = False,
    scenarios: int | None = None,
    start: int = 0,
    stop: int | None = None,
    frames: int = 300,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> Replay:
    """Play one episode again, with the same bits as when it was evaluated or trained on.

    Args:
        scenario: A number, "best" or "worst". By default the first.
        beside: A second policy, shown on the same scenario.
        against: In a competitive game, the policy that plays the other teams. The first team
            is `policy`'s.
        training: Choose among the training episodes that the checkpoint played.
        scenarios: How many evaluation scenarios there are to choose among.
        start: The first step shown.
        stop: The last step shown. The episode is played to its end all the same.
        frames: The most frames. A longer episode is sped up.
        out: A .gif or .mp4 file to write.
        workers: Actors that find the best or the worst. Drawing is done in this process.
    """
    path = None if out is None else check_destination(out, SUFFIXES)
    _check_window(start, stop, frames)
    names = [policy] if beside is None else [policy, beside]
    loaded, players = find_players([*names, *filter(None, [against])], job, overrides)
    runs = [open_run(name) for name in names]
    evaluations = [(as_trained if training else evaluated)(loaded, player) for player in players]
    if against:
        evaluations = _against(loaded, players[:-1], players[-1], training)
    if training:
        shards, among = _training_episodes(loaded, runs[0], policy, scenarios)
    else:
        shards = evaluations[0].shards(0, count_scenarios(loaded, scenarios, 1))
        among = "evaluation"
    wanted = _check_scenario(scenario, shards, among)
    count_workers(workers, address, len(shards))
    check_evaluations(evaluations)
    differences = _platform_differences(runs)
    headless = {name: os.environ.get(name, value) for name, value in _HEADLESS.items()}
    with (
        redacting_secrets([loaded]),
        environment(headless | opengl_settings(evaluations[0].env_factory)),
    ):
        with running(partial(ReplayWorker, evaluations[:1]), [loaded]) as pool:
            (fps,) = pool.map(Work("frame_rate", None, [0], "the replay"))
        language = _language(loaded, runs)
        if not isinstance(wanted, str) and not address:
            workers = workers or 0  # Choosing how to act is little work.
        with playing(
            [loaded], evaluations, len(shards) * shards[0].count, workers, address
        ) as evaluators:
            evaluations = [
                replace(m, greedy=evaluators.greedy(side)) for side, m in enumerate(evaluations)
            ]
            number = _extreme(wanted, evaluators, shards) if isinstance(wanted, str) else wanted
        shard = next(shard for shard in shards if number < shard.first + shard.count)
        sides = [ReplaySide(side, shard, number) for side in range(len(evaluations))]
        suffix = path.suffix.lower() if path else ".gif"
        with running(partial(ReplayWorker, evaluations), [loaded]) as pool:
            episodes, movie = _movie(pool, sides, language, (start, stop, frames, fps), suffix)
    if path:
        save(path, movie)
    rank = f", the {wanted}" if isinstance(wanted, str) else ""
    who = " beside ".join(episode.name for episode in episodes)
    who += f" against {players[-1].name}" if against else ""
    summary = {
        "out": None if path is None else str(path),
        "scenario": number,
        **_outcome(episodes[0]),
        "beside": None if beside is None else _outcome(episodes[1]),
        "platform_differences": differences,
    }
    return Replay(movie, f"{who}: scenario {number} of {among}{rank}", summary)


def _against(job: Job, players: list[Player], opponent: Player, training: bool) -> list[Evaluation]:
    lineups = lineups_of(job, [*players, opponent])
    if training or not (lineups and lineups.teams):
        raise InputError("--against is for evaluation games of a competitive game. Drop it.")
    from rlsys.commands.head_to_head import seatings

    return [seatings(job, lineups, player, opponent)[0] for player in players]


def _check_window(start: int, stop: int | None, frames: int) -> None:
    require_within("--frames", frames, 2, MAX_FRAMES)
    if start < 0 or (stop is not None and stop <= start):
        raise InputError("No steps lie between --start and --stop. Give 0 ≤ start < stop.")


def _check_scenario(scenario: int | str | None, shards: Sequence[Shard], among: str) -> int | str:
    first, last = shards[0].first, shards[-1].first + shards[-1].count - 1
    text = str(first if scenario is None else scenario)
    if text in ("best", "worst"):
        return text
    if text.isdecimal() and len(text) < 20 and first <= int(text) <= last:
        return int(text)
    more = ", or raise --scenarios" if among == "evaluation" else ""
    raise InputError(
        f"There is no scenario {text!r} of {among}. Give best, worst or a number from {first} to "
        f"{last}{more}."
    )


def _training_episodes(
    job: Job, run: Run | None, name: str | Path, scenarios: int | None
) -> tuple[Sequence[Shard], str]:
    """Return the shards that the checkpoint played, and what to call them."""
    if run is None:
        raise InputError(f"{name} was never trained. Name a run's folder, or drop --training.")
    if scenarios is not None:
        raise InputError("--scenarios counts evaluation scenarios. Drop it, or drop --training.")
    if job.env.curriculum:
        raise InputError(
            "This run's training episodes had a curriculum's options, which a replay does not "
            "have. Drop --training."
        )
    before = run.iteration(split_checkpoint(name)[1]) + job.rollout.lag
    with closing(Preparation(job)) as prepared:
        shards = prepared.algorithm.episodes_of(before)
    if shards[0].purpose is Purpose.SEARCH:
        return shards, "the search"
    if before >= run.iteration():
        logger.warning(f"The run stopped before iteration {before + 1}: this is how it would go.")
    return shards, f"iteration {before + 1}"


def _platform_differences(runs: Sequence[Run | None]) -> list[str]:
    found: list[str] = []
    for run in filter(None, runs):
        if differences := platform_differences(run.platform, describe_platform()):
            logger.warning(
                f"The hardware or versions differ from those of {run.folder}: "
                f"{'; '.join(differences)}. The episode may not go as it did there."
            )
        found += [difference for difference in differences if difference not in found]
    return found


def _language(job: Job, runs: Sequence[Run | None]) -> "LanguageReward | None":
    """Return the reward that a run stored, if it is this job's, or else read the instruction."""
    if not job.language or not job.shaped:
        return None
    for run in filter(None, runs):
        if (run.job.language, run.job.env) == (job.language, job.env):
            return stored_reward(run)
    if job.language.goal:
        logger.warning("No run holds the plan for this job's goal, so no instruction is shown.")
        return None
    from rlsys.language.preparing import prepare

    with closing(checked(EnvFactory.of(job.env, job.folder)).build()) as env:
        return prepare(job.language, env)


def _extreme(which: str, evaluators: EvaluationPool, shards: Sequence[Shard]) -> int:
    """Return the best or worst scenario. Of equal returns, the shorter episode is the better."""
    episodes = evaluators.play(PlayRequest(0, evaluators.greedy(0)), shards)
    if episodes.fault:
        logger.warning(f"Left out {episodes.dropped} episodes, the first for a {episodes.fault}.")
    if not len(episodes.returns):
        raise RunError(f"No episode is finite, so none is the {which}. Name one by its number.")
    merits = list(zip(episodes.returns, -episodes.lengths, strict=True))
    return int(episodes.scenarios[merits.index(max(merits) if which == "best" else min(merits))])


def _movie(
    pool: Pool,
    sides: Sequence[ReplaySide],
    language: "LanguageReward | None",
    window: tuple[int, int | None, int, float],
    suffix: str,
) -> tuple[list[ShownEpisode], bytes]:
    """Play twice, since only the episodes' lengths tell which steps to draw."""
    start, stop, frames, fps = window
    with tempfile.TemporaryDirectory(prefix="rlsys-replay-") as name:
        episodes: list[ShownEpisode] = pool.map(Work("measure", language, sides, "the replay"))
        longest = max(episode.length for episode in episodes)
        if start >= longest:
            raise InputError(f"The episode ends at step {longest}. Give a --start before that.")
        schedule = FrameSchedule.of(start, min(stop or longest, longest), frames, fps)
        steps = [{min(step, episode.length) for step in schedule.steps} for episode in episodes]
        totals = pool.map(Work("render", (Path(name), steps), sides, "the replay"))
        for episode, total in zip(episodes, totals, strict=True):
            if total != episode.total and not episode.fault:
                logger.warning(
                    f"{episode.name} got {episode.total} unseen and {total} while drawn, so "
                    "captions and pictures may disagree. Make the episode depend on reset(seed) "
                    "alone."
                )
        return episodes, encode(
            partial(compose, episodes, Path(name), schedule), schedule.fps, suffix
        )


def _outcome(episode: ShownEpisode) -> dict[str, Any]:
    return {
        "policy": episode.name,
        "return": episode.total if isfinite(episode.total) else None,
        "length": episode.length,
        "success": episode.success,
        "fault": episode.fault,
    }
