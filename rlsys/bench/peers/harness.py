"""What the benchmarks ask of a peer, which peers there are, and how each is made to go fastest."""

import importlib
import importlib.util
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlsys.bench.peers.replay_settings import ReplaySettings
from rlsys.bench.peers.settings import Settings
from rlsys.core.errors import InputError
from rlsys.core.threads import single_threaded
from rlsys.envs.batch import BatchEnv
from rlsys.envs.spaces import has_pictures, is_image, is_small
from rlsys.job.schema import Job

logger = logging.getLogger("rlsys")

#: How a peer uses the cores: one of the counts for each of its `choices`.
Way = dict[str, int]


class Peer(ABC):
    """Another library's algorithm on a job's environment."""

    #: The counts of processes or threads that are worth trying, by name.
    choices: dict[str, list[int]]
    #: Iterations after which it has nothing left to start or compile.
    warm_up = 1
    steps = 0

    @abstractmethod
    def use(self, way: Way) -> None:
        """Get ready to train in this way."""

    @abstractmethod
    def iterate(self) -> None:
        """Play and learn once, and count the `steps`."""

    @abstractmethod
    def greedy(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return the policy as it is now, from rows of observations to the most likely actions."""

    @abstractmethod
    def close(self) -> None: ...


class PeerLibrary(NamedTuple):
    title: str
    peer: str
    #: What `pip install` is given.
    package: str
    modules: tuple[str, ...]
    #: Its SAC and DQN, if they are compared.
    replaying: str | None = None


_PEERS = '"rlsys[peers]"'
LIBRARIES = {
    "sb3": PeerLibrary(
        "Stable-Baselines3",
        "peers.sb3:SB3",
        _PEERS,
        ("stable_baselines3",),
        "peers.replaying:ReplayingSB3",
    ),
    "sbx": PeerLibrary("SBX", "peers.sbx:SBX", _PEERS, ("sbx",), "peers.replaying:ReplayingSBX"),
    # It asks for an older psutil than ours, but works with ours.
    "rl_games": PeerLibrary(
        "rl_games",
        "peers.rl_games:RLGames",
        "--no-deps rl_games tensorboardX pyyaml",
        ("rl_games", "tensorboardX", "yaml"),
    ),
    "rllib": PeerLibrary("RLlib", "rllib:RLlib", '"rlsys[rllib]"', ("tree", "pandas", "lz4")),
}


def start(name: str, job: Job, settings: Settings | ReplaySettings, cores: int) -> Peer:
    library = LIBRARIES[name]
    peer = library.replaying if isinstance(settings, ReplaySettings) else library.peer
    module, _, kind = str(peer).partition(":")
    return getattr(importlib.import_module(f"rlsys.bench.{module}"), kind)(job, settings, cores)


def available(names: Collection[str], needed: bool, workers: int, on_cluster: bool) -> list[str]:
    """Return the peers that can run here. One that cannot is an error if they are `needed`."""
    found = []
    for name in names:
        library = LIBRARIES[name]
        if not all(map(importlib.util.find_spec, library.modules)):
            install = f"pip install {library.package}"
            leave_out(f"{library.title} is not installed. To compare with it: {install}", needed)
        elif name == "rllib" and not workers:
            leave_out("RLlib runs on Ray. To compare with it, give some --workers.", needed)
        elif name != "rllib" and on_cluster:
            leave_out(f"{library.title} cannot use a cluster. To compare, drop --address.", needed)
        else:
            found.append(name)
    return found


def with_replay(names: Collection[str], needed: bool) -> list[str]:
    """Return those of some contenders whose libraries' SAC and DQN are compared."""
    found = [who for who in names if LIBRARIES[library_of(who)].replaying]
    if lacking := [who for who in names if who not in found]:
        leave_out(f"Only sb3 and sbx are compared on sac and dqn, and not {lacking[0]}.", needed)
    return found


def library_of(contender: str) -> str:
    """A contender is a library, by itself or with a suffix such as -tuned."""
    return contender.partition("-")[0]


def leave_out(reason: str, needed: bool) -> None:
    if needed:
        raise InputError(reason)
    logger.info(reason)


def mismatch(job: Job, env: BatchEnv) -> str | None:
    """Name what a job has that the peers cannot be given, if anything."""
    seen: Any = env.observation_space
    bodies = ["auto", "cnn"] if has_pictures(seen) else ["auto", "linear", "mlp"]
    if env.exclusive or env.agents > 1:
        return "an environment with several agents, or with one copy to a process"
    if job.env.native_vector and job.env.wrappers:
        return "a native vector in wrappers"
    if isinstance(env.action_space, spaces.Dict | spaces.Tuple):
        return "actions in several parts"
    plain = not has_pictures(seen) or (is_image(seen) and not is_small(seen))
    if job.policy.belief or job.policy.body not in bodies or not plain:
        return "a network other than a perceptron or the plain convolutions"
    return None


def speed(peer: Peer, way: Way, seconds: float) -> float:
    """Return the steps per second over whole iterations that take at least `seconds`."""
    with single_threaded():  # Until the way says otherwise.
        peer.use(way)
        for _ in range(0 if peer.steps else peer.warm_up):
            peer.iterate()
        before, started = peer.steps, perf_counter()
        while peer.steps == before or perf_counter() - started < seconds:
            peer.iterate()
        return (peer.steps - before) / (perf_counter() - started)


def fastest_way(peer: Peer, seconds: float) -> dict[str, Any]:
    """Try each choice with the best of the others so far. Return the `way`, and all `tried`."""
    way = {name: counts[0] for name, counts in peer.choices.items()}
    tried = [(speed(peer, way, seconds), way)]
    for name, counts in peer.choices.items():
        ways = [{**way, name: count} for count in sorted({*counts} - {counts[0]})]
        tried += [(speed(peer, other, seconds), other) for other in ways]
        way = max(tried, key=lambda pair: pair[0])[1]
    return {"way": way, "tried": [{**each, "steps_per_s": found} for found, each in tried]}
