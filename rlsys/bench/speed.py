"""Steps per second of the bare simulator, rlsys and its peers, taking turns on the same cores."""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np

from rlsys.bench.peers import harness, replay_settings
from rlsys.bench.peers.settings import Settings, is_ppo, like_ours, one_pass
from rlsys.bench.subject import PLAYS, Subject
from rlsys.commands.launch import session
from rlsys.core.platform import describe_platform
from rlsys.envs.spaces import is_image
from rlsys.job.load import with_overrides
from rlsys.job.schema import Job
from rlsys.policies.policy import Policy
from rlsys.store.results import stamped

logger = logging.getLogger("rlsys")

#: Beside a peer, each of our updates has a full batch and makes all its epochs, as theirs do.
_EQUAL_WORK = {f"algorithm.{key}": 0 for key in ("first_segment", "refresh_steps", "target_kl")}
#: By contender, its speed in each turn.
Speeds = dict[str, np.ndarray]
#: Takes a turn, and returns the speeds of one or more contenders.
Turn = Callable[[], Mapping[str, float]]


def hardware(workers: int) -> dict[str, Any]:
    return {"workers": workers, "cores": os.cpu_count(), "platform": describe_platform()}


def spread(values: np.ndarray) -> dict[str, float]:
    return {
        "median": float(np.median(values)),
        "low": float(values.min()),
        "high": float(values.max()),
    }


def measure_speed(
    jobs: Mapping[str, Job],
    peers: Collection[str] = (),
    needed: bool = False,
    *,
    collect: bool,
    seconds: float,
    repeats: int,
    workers: int,
    address: str | None,
) -> dict[str, Any]:
    """Args: `needed` makes it an error that one of the `peers` cannot take a job."""
    if peers:
        jobs = {
            n: with_overrides(job, _EQUAL_WORK) if is_ppo(job) else job for n, job in jobs.items()
        }
    subjects = {name: Subject(job, workers, bool(address)) for name, job in jobs.items()}
    settings = {name: _settings(name, each, peers, needed) for name, each in subjects.items()}
    with session(workers, address, [subject.job for subject in subjects.values()]):
        rows = [
            _measure(name, subject, settings[name], collect, seconds, repeats)
            for name, subject in subjects.items()
        ]
    return stamped("bench", {**hardware(workers), "seconds": seconds, "jobs": rows})


def _settings(name: str, subject: Subject, peers: Collection[str], needed: bool) -> dict[str, Any]:
    job = subject.job
    with closing(subject.setup.task.env_factory.build()) as env:
        if peers and (cause := harness.mismatch(job, env)):
            harness.leave_out(f"No peer can be given {cause}, as {name} has.", needed)
            return {}
    if replay_settings.replays(job):
        ours = replay_settings.learning_at_once(replay_settings.like_ours(job, env.action_space))
        return dict.fromkeys(harness.with_replay(peers, needed), ours)
    if is_ppo(job):
        return dict.fromkeys(peers, like_ours(job, env.action_space))
    if {*peers} - {"rllib"}:
        harness.leave_out(f"Only RLlib is compared on {name}, which is no PPO job.", needed)
    batch = min(job.rollout.episodes * (job.rollout.horizon or 200), 8192)
    cheapest = one_pass(job, subject.workers, batch, is_image(env.observation_space))
    return {"rllib": cheapest} if "rllib" in peers else {}


def _measure(
    name: str,
    subject: Subject,
    settings: Mapping[str, Settings],
    collect: bool,
    seconds: float,
    repeats: int,
) -> dict[str, Any]:
    def turn_of(who: str, peer: Any, way: harness.Way) -> dict[str, float]:
        if not (is_ppo(subject.job) or replay_settings.replays(subject.job)):
            peer.use(way)
            peer.adopt(Policy(subject.setup.task.policy), subject.state.parameters)
        return {who: harness.speed(peer, way, seconds)}

    with ExitStack() as stack:
        turns, peers = [stack.enter_context(subject.training(seconds))], {}
        for who, own in settings.items():
            peer = harness.start(who, subject.job, own, subject.workers or 1)
            peers[who] = harness.fastest_way(stack.enter_context(closing(peer)), seconds / 2)
            turns.append(partial(turn_of, who, peer, peers[who]["way"]))
        speeds = _take_turns(name, turns, repeats)
    ratios = {f"train / {who}": speeds["train"] / speeds[who] for who in ("bare", *peers)}
    if collect:
        with subject.playing(seconds) as turn:
            played = _take_turns(name, [turn], repeats)
        ratios |= {f"{who} / bare": played[who] / played["bare"] for who in PLAYS}
        ratios["collect / play"] = played["collect"] / played["play"]
        speeds |= {who: played[who] for who in PLAYS}
    returns, tenth = subject.returns, 1 + len(subject.returns) // 10
    return {
        "job": name,
        "steps_per_s": {who: spread(found) for who, found in speeds.items()},
        "ratios": {label: spread(found) for label, found in ratios.items()},
        "peers": peers,
        "time_split": subject.time_split(),
        "memory_mib": subject.memory_mib(),
        "learning": {
            "steps": subject.state.steps,
            "first_return": float(np.mean(returns[:tenth])) if returns else None,
            "last_return": float(np.mean(returns[-tenth:])) if returns else None,
        },
    }


def _take_turns(name: str, turns: Sequence[Turn], repeats: int) -> Speeds:
    rounds = []
    for repeat in range(repeats):
        rounds.append({who: speed for turn in turns for who, speed in turn().items()})
        latest = ", ".join(f"{who} {speed:,.0f}" for who, speed in rounds[-1].items())
        logger.info(f"{name}, round {repeat + 1} of {repeats}: {latest} steps/s.")
    return {who: np.array([each[who] for each in rounds]) for who in rounds[0]}
