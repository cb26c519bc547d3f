"""Wall time from launch to a target return, for rlsys and for its peers.

Each contender is a fresh process. Its policy is evaluated as it trains, with the clock stopped.
"""

import logging
import tempfile
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import psutil

from rlsys.bench.peers import harness, replay_settings
from rlsys.bench.peers.settings import Settings, is_ppo, like_ours, tuned_for
from rlsys.core.child import call_in_child
from rlsys.core.errors import InputError, RunError
from rlsys.job.schema import Job

logger = logging.getLogger("rlsys")

TUNED, DEFAULT = "-tuned", "-default"
#: A good hover's cost a step, which is the helicopter's target where none is given.
_HOVER_COST = 0.025
#: The time grows by this factor from one evaluation to the next.
_PACE = 1.04
#: This many episodes are played first, and the others only if the target is within reach.
_FIRST_LOOK = 4
_SHORT_SEGMENT = 128

#: After each iteration: the steps so far, and what makes a controller of the policy.
Progress = Generator[tuple[int, Callable[[], Any]], None, None]


@dataclass(frozen=True)
class Contender:
    job: Job
    workers: int
    target: float
    limit_s: float
    #: None for rlsys itself.
    peer: tuple[str, Any, harness.Way] | None = None


def run_race(
    name: str,
    job: Job,
    peers: Collection[str],
    needed: bool,
    *,
    target: float | None,
    limit_s: float,
    margin: float,
    seconds: float,
    repeats: int,
    workers: int,
) -> dict[str, Any]:
    """Args: `peers` are libraries, each by itself or with a suffix. `needed` leaves none out."""
    from rlsys.bench.speed import hardware, spread
    from rlsys.job.load import with_overrides
    from rlsys.store.results import stamped
    from rlsys.training.preparation import Preparation

    with closing(Preparation(job)) as prepared:
        job, env = prepared.job, prepared.algorithm.sampler.env
        with closing(env):
            target = _usual_target(job, env.horizon) if target is None else target
            settings = _settings(job, env, peers, needed)
    ways = _ways(job, settings, seconds, workers)
    runs: dict[str, list[dict[str, Any]]] = {who: [] for who in ("rlsys", *settings)}
    for seed in range(job.seed, job.seed + repeats):
        contender = Contender(
            with_overrides(job, {"seed": seed, "steps": 2**62}), workers, target, limit_s
        )
        runs["rlsys"].append(ours := _launch("rlsys", contender))
        contender = replace(contender, limit_s=min(limit_s, margin * ours["stopped_s"]))
        for who, own in settings.items():
            peer = harness.library_of(who), own, ways[who]["way"]
            runs[who].append(_launch(who, replace(contender, peer=peer)))
    ratios = {}
    for who in settings if all(run["seconds"] for run in runs["rlsys"]) else ():
        theirs, own_s = ([run["stopped_s"] for run in runs[each]] for each in (who, "rlsys"))
        cut_off = not all(run["seconds"] for run in runs[who])
        ratios[f"{who} / rlsys"] = {**spread(np.divide(theirs, own_s)), "at_least": cut_off}
    found = {"job": name, "target": target, "runs": runs, "ratios": ratios, "peers": ways}
    return stamped("race", {**hardware(workers), **found})


def _usual_target(job: Job, horizon: int) -> float:
    from rlsys.envs.factory import EnvFactory

    if job.env.id == "rlsys/Helicopter-v0":
        return -_HOVER_COST * (job.evaluation.horizon or horizon)
    if (threshold := EnvFactory.of(job.env, job.folder).find_spec().reward_threshold) is None:
        raise InputError(f"{job.env.id} names no return that counts as solved. Give --target.")
    return threshold


def _settings(job: Job, env: Any, peers: Collection[str], needed: bool) -> dict[str, Any]:
    if peers and (cause := harness.mismatch(job, env)):
        harness.leave_out(f"No peer can be given {cause}.", needed)
        return {}
    found: dict[str, Any] = {}
    replays = replay_settings.replays(job)
    tuned = replay_settings.tuned_for(job) if replays else tuned_for(job)
    for who in harness.with_replay(peers, needed) if replays else peers:
        if who.endswith(DEFAULT):
            if replays:
                found[who] = replay_settings.by_default(job)
            elif needed:
                raise InputError(f"Only sac and dqn race at a peer's defaults. Leave out {who}.")
        elif not who.endswith(TUNED):
            if replays:
                found[who] = replay_settings.like_ours(job, env.action_space)
            elif needed or is_ppo(job) or not tuned:
                found[who] = like_ours(job, env.action_space)
        elif tuned:
            found[who] = tuned
        elif needed:
            raise InputError(f"There are no tuned settings for {job.env.id}. Leave out {who}.")
    return found


def _ways(job: Job, settings: dict[str, Any], seconds: float, workers: int) -> dict[str, Any]:
    """Find each peer's fastest way before the race, on iterations that are cut short."""
    from rlsys.commands.launch import session

    ways = {}
    with session(workers * any(who.startswith("rllib") for who in settings), None, [job]):
        for who, own in settings.items():
            short: Any
            if isinstance(own, Settings):
                batch = min(own.batch, max(own.minibatch, own.lanes * _SHORT_SEGMENT))
                short = replace(own, batch=batch)
            else:
                short = replay_settings.learning_at_once(own)
            with closing(harness.start(harness.library_of(who), job, short, workers or 1)) as peer:
                ways[who] = harness.fastest_way(peer, seconds)
    return ways


def _launch(who: str, contender: Contender) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="rlsys-race-") as scratch:
        race = partial(_race, contender, scratch, time.time())
        run = {"seed": contender.job.seed, **call_in_child(race, f"The race of {who}")}
    logger.info(
        f"{who}, seed {run['seed']}: {'reached' if run['seconds'] else 'short of'} the target "
        f"after {run['stopped_s']:.1f} s and {run['steps']:,} steps, at {run['return']:.4g}."
    )
    return run


def _race(contender: Contender, scratch: str, launched: float) -> dict[str, Any]:
    progress = _theirs(contender, *contender.peer) if contender.peer else _ours(contender, scratch)
    with closing(progress):
        return finish(contender, progress, launched)


def _ours(contender: Contender, scratch: str) -> Progress:
    from rlsys.commands.train import TrainOptions, training
    from rlsys.envs.factory import EnvFactory
    from rlsys.policies.policy import Policy
    from rlsys.policies.spec import PolicySpec
    from rlsys.store.folder import Folder

    def controller(parameters: Any) -> Policy:
        with closing(EnvFactory.of(job.env, job.folder).build()) as env:
            policy = Policy(PolicySpec.of(job.policy, env, job.folder, False))
        policy.load(parameters)
        return policy

    job = contender.job
    with closing(training(job, Folder(scratch), TrainOptions(contender.workers))) as iterations:
        for iteration in iterations:
            yield iteration.state.steps, partial(controller, iteration.state.parameters)


def _theirs(contender: Contender, name: str, settings: Any, way: harness.Way) -> Progress:
    from rlsys.core.threads import single_threaded
    from rlsys.execution.connect import connect
    from rlsys.policies.scripted import BatchFunction

    with ExitStack() as stack:
        if name == "rllib":
            stack.enter_context(connect(None, contender.workers))
        peer = harness.start(name, contender.job, settings, contender.workers or 1)
        stack.enter_context(closing(peer))
        stack.enter_context(single_threaded())
        peer.use(way)
        while True:
            peer.iterate()
            yield peer.steps, lambda: BatchFunction(peer.greedy())


def finish(contender: Contender, progress: Iterator[Any], launched: float) -> dict[str, Any]:
    """Train until a policy meets the target, or until the limit, which leaves `seconds` None."""
    left_out, evaluated_at, first_s = 0.0, 0.0, None
    for steps, controller in progress:
        elapsed = time.time() - launched - left_out
        first_s, late = first_s or elapsed, elapsed > contender.limit_s
        if late or elapsed >= _PACE * evaluated_at:
            evaluated_at, before = elapsed, _cpu_seconds()
            mean = mean_return(contender.job, controller(), contender.target)
            if late or mean >= contender.target:
                times = {
                    "seconds": elapsed if mean >= contender.target else None,
                    "stopped_s": elapsed,
                }
                return {**times, "first_iteration_s": first_s, "steps": steps, "return": mean}
            # Workers that play ahead do so meanwhile, and that is no free time.
            busy = [now - before.get(pid, 0) for pid, now in _cpu_seconds().items()]
            left_out = time.time() - launched - elapsed - max(busy, default=0)
    raise RunError("Training ended before the race did.")


def mean_return(job: Job, controller: Any, target: float) -> float:
    """Return the mean on the job's evaluation scenarios, or on a few that are far from `target`."""
    from rlsys.core.scenarios import Purpose, Shard
    from rlsys.envs.factory import EnvFactory
    from rlsys.repro.env_check import checked
    from rlsys.sampling.rollout import roll_out

    scenarios = Shard(job.seed, Purpose.EVALUATE, 0, job.evaluation.scenarios).scenarios()
    with closing(checked(EnvFactory.of(job.env, job.folder)).build()) as env:
        horizon = job.evaluation.horizon or env.horizon
        play = partial(roll_out, env, controller, horizon=horizon, keep_observations=False)
        returns = play(scenarios[:_FIRST_LOOK]).returns
        hope = returns.mean() + 3 * returns.std(ddof=1) / len(returns) ** 0.5
        if hope >= target and (rest := scenarios[_FIRST_LOOK:]):
            returns = np.append(returns, play(rest).returns)
    return float(returns.mean())


def _cpu_seconds() -> dict[int, float]:
    """Of each process that this one has started."""
    found = {}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found[child.pid] = sum(child.cpu_times()[:2])
    return found
