"""A dataset, ours or Minari's, or a user's table, as the rows that a policy sees and gives."""

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rlsys.cloning.logged_steps import Logged, logged_episodes
from rlsys.cloning.table_files import table_files
from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.observations import Observations, float_fields
from rlsys.envs.spaces import array_space, is_text, outline
from rlsys.policies.distributions import action_scale
from rlsys.policies.policy import Policy
from rlsys.store.action_bounds import BoundsCheck, bounds_of
from rlsys.store.folder import Folder, without_secrets
from rlsys.store.manifest import MANIFESTS, latest
from rlsys.store.minari_datasets import PREFIX, MinariSource
from rlsys.store.reading import read_episodes


class Demonstration(NamedTuple):
    #: T + 1 rows, as `Observations` has them, and T as `Actions` has them.
    observations: np.ndarray
    actions: np.ndarray
    masks: np.ndarray | None
    #: A table's are read only if they are asked for.
    rewards: np.ndarray | None = None
    terminated: bool | None = None


def as_played(
    shown: Demonstration, policy: Policy, masked: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the T + 1 features, the T samples that give the actions, and their masks."""
    actions, count = Actions(policy.spec.action_space), len(shown.actions)
    features = policy.features(shown.observations, shown.actions, np.ones((count, 1), bool))
    masks = shown.masks if masked else None
    allowed = np.ones((count, actions.flags), bool) if masks is None else masks
    return features, samples_of(shown.actions, policy), allowed


def samples_of(taken: np.ndarray, policy: Policy) -> np.ndarray:
    """Return the samples of a policy's distribution that give these actions."""
    actions = Actions(policy.spec.action_space)
    values, free = taken.reshape(len(taken), -1).astype(float), ~actions.chosen
    low, high = actions.low[free], actions.high[free]
    centre, radius = action_scale(low, high, policy.spec.config.scale_actions)
    drawn = (values[:, free].clip(low, high) - centre) / np.where(radius > 0, radius, 1)
    samples = np.hstack([(values - actions.low)[:, actions.chosen], drawn], dtype=np.float32)
    return samples[:, 0].astype(int) if isinstance(actions.space, spaces.Discrete) else samples


def is_dataset(name: str) -> bool:
    """Whether it is a dataset of ours or of Minari's, or a table, as opposed to a run."""
    if name.startswith(PREFIX) or table_files(name):
        return True
    folder = Folder(name)
    return bool(folder.names(MANIFESTS)) and latest(folder).kind == "dataset"


def demonstrations(
    name: str,
    seen: Space,
    moves: Space,
    ordered: bool,
    warn: Callable[[str], None],
    rewarded: bool = False,
) -> Iterator[Demonstration]:
    """Yield each episode, having checked it against a job's spaces.

    Args:
        ordered: Whether the order of the steps matters, as it does to a policy with a memory.
        rewarded: Whether the rewards are needed, and the observation after each step.
    """
    observations, actions, shown = Observations(seen), Actions(moves), without_secrets(name)

    def require(what: str, theirs: object, ours: object) -> None:
        if theirs != ours:
            raise InputError(
                f"The spaces don't match: {shown} has {theirs} {what}, and the job's environment "
                f"has {ours}. Use a job with the dataset's environment and wrappers."
            )

    episodes: Iterator[Logged]
    declared = None
    if not name.startswith(PREFIX) and (files := table_files(name)):
        warn_of_ends = warn if len(files) == 1 else lambda _: None
        episodes = (
            e
            for f in files
            for e in logged_episodes(f, seen, moves, ordered, warn_of_ends, rewarded)
        )
    else:
        if name.startswith(PREFIX):
            theirs = MinariSource(name).spaces
            require("observations", outline(theirs[0]), outline(seen))
            require("actions", outline(theirs[1]), outline(moves))
            declared = bounds_of(theirs[1])
        else:
            declared = latest(Folder(name), "dataset").content.get("action_bounds")
        episodes = (
            Logged(e.observations, e.texts, e.actions, e.action_masks, e.rewards, e.terminated)
            for e in read_episodes(name)
        )
    width = prod(array_space(seen).shape)
    said = sorted(key for key, part in observations.parts.items() if is_text(part))
    check = None
    for number, episode in enumerate(episodes):
        require("values in an observation", episode.observations[0].size, width)
        require("as its texts", sorted(episode.texts), said)
        require("values in an action", episode.actions[0].size, len(actions.low))
        rows = observations.rows(episode.observations, episode.texts)
        values = episode.actions.reshape(len(episode.actions), -1).astype(float)
        numbers = [values, *float_fields(rows), *[np.asarray(episode.rewards)] * rewarded]
        if not all(np.isfinite(each).all() for each in numbers):
            raise InputError(f"Episode {number} of {shown} is not finite. Leave it out.")
        picked = (values - actions.low)[:, actions.chosen]
        if ((picked != picked.round()) | (picked < 0) | (picked >= actions.options)).any():
            require("actions", "other", outline(moves))
        check = check or BoundsCheck(shown, moves, declared)
        check.add(values)
        if episode.masks is not None:
            require("flags in a mask", episode.masks.shape[1], actions.flags)
        yield Demonstration(rows, actions.rows(values), *episode[3:])
    if check and (doubt := check.finish()):
        warn(doubt)
