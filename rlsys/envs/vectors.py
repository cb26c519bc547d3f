"""Vector environments, Gymnasium's and EnvPool's, as single ones.

The members of a vector often share one generator, and few vectors can seed one member anew. So each
episode gets a vector of one, which is reset with its seed and never stepped past its end. Then it
depends on that seed alone, in any autoreset mode.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from rlsys.core.errors import InputError, suggest
from rlsys.envs.spaces import assembled, leaves, part_of

LOST_OBSERVATION = (
    "The vector environment resets in the step that ends an episode, and loses that episode's last "
    'observation. Return it as info["final_obs"].'
)
#: What EnvPool's `info` says of the pool, and not of the task.
POOL_ENTRIES = ("env_id", "players", "elapsed_step")


def is_pool(vector: Any) -> bool:
    return any(kind.__module__.startswith("envpool.") for kind in type(vector).__mro__)


def make_pool(
    task: str, seeds: Sequence[int], max_episode_steps: int | None = None, **options: Any
) -> Any:
    """Return a pool of EnvPool's with a member for each seed, which runs on one thread."""
    import envpool

    if task not in (tasks := envpool.list_all_envs()):
        raise InputError(f"EnvPool has no task {task!r}. {suggest(task, tasks)}")
    if ours := sorted(options.keys() & {"batch_size", "num_envs", "num_threads", "seed"}):
        raise InputError(f"rlsys sets EnvPool's {', '.join(ours)}. Remove that from env.options.")
    options |= {"max_episode_steps": max_episode_steps} if max_episode_steps else {}
    own = [seed % (2**31 - 1) for seed in seeds]
    with warnings.catch_warnings(action="ignore"):  # Of the precision of its spaces' bounds.
        pool = envpool.make_gymnasium(
            task, num_envs=len(own), num_threads=1, seed=own if own[1:] else own[0], **options
        )
        pool.observation_space, pool.action_space  # noqa: B018 (they are made on first use)
    return pool


def require_one_player(vector: Any) -> None:
    """Refuse an EnvPool game whose rows are players."""
    config = getattr(getattr(vector, "unwrapped", vector), "config", None)
    if (players := config.get("max_num_players", 1) if isinstance(config, Mapping) else 1) > 1:
        vector.close()
        raise InputError(
            f"This EnvPool task is a game of {players} players, but rlsys plays only EnvPool's "
            "single-player tasks. Use a PettingZoo environment of the game, or a Gymnasium "
            "environment that plays the opponent itself."
        )


class SubEnv(gymnasium.Env):
    """The only member of a vector environment."""

    _renames_mask = False

    def __init__(self, vector: Any) -> None:
        self.vector = vector
        if vector.num_envs != 1:
            vector.close()
            raise InputError(
                f"The vector environment has {vector.num_envs} members, but rlsys makes one for "
                "each episode. Have its function take num_envs, and pass that on."
            )
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        self._seen, self._moves = leaves(self.observation_space), leaves(self.action_space)
        if hasattr(vector, "action_masks"):
            self.action_masks = lambda: self.vector.action_masks()[0]

    def follow_envpool(self) -> None:
        """Refuse an EnvPool game whose rows are players, and read its name for the action mask."""
        require_one_player(self.vector)
        self._renames_mask = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self._start(seed, options)
        return self._observation(observations), self._info(infos)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        parts = (np.array([part_of(action, at)], part.dtype) for at, part in self._moves.items())
        seen, rewards, ended, cut, infos = self.vector.step(assembled(self.action_space, parts))
        observation, info = self._observation(seen), self._info(infos)
        if ended[0] or cut[0]:
            same_step = AutoresetMode.SAME_STEP, AutoresetMode.SAME_STEP.value
            if "final_obs" in info:  # What the step returned belongs to the next episode.
                final = infos["final_obs"]
                observation = (
                    final[0] if isinstance(final, np.ndarray) else self._observation(final)
                )
                info = info.get("final_info") or {}
            elif self.metadata.get("autoreset_mode") in same_step:
                raise InputError(LOST_OBSERVATION)
        return observation, rewards[0], ended[0], cut[0], info

    def render(self) -> Any:
        pictures = self.vector.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.vector.close()

    def _start(self, seed: int | None, options: Any) -> Any:
        return self.vector.reset(seed=seed, **({} if options is None else {"options": options}))

    def _info(self, infos: Mapping[str, Any]) -> dict[str, Any]:
        info = _own(infos)
        if self._renames_mask and "legal_action_mask" in info:
            info["action_mask"] = info.pop("legal_action_mask")
        return info

    def _observation(self, batch: Any) -> Any:
        return assembled(self.observation_space, (part_of(batch, at)[0] for at in self._seen))


class EnvPoolEnv(SubEnv):
    """A task of EnvPool, which takes a seed only as a pool is made."""

    def __init__(self, task: str, max_episode_steps: int | None = None, **options: Any) -> None:
        self._make = lambda seeds: make_pool(task, seeds, max_episode_steps, **options)
        super().__init__(self._make([0]))

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, reward, ended, cut, info = super().step(action)
        return observation, reward, ended, cut, {k: info[k] for k in info if k not in POOL_ENTRIES}

    def _start(self, seed: int | None, options: Any) -> Any:
        if options:
            raise InputError("EnvPool's tasks take no options at a reset. Remove env.curriculum.")
        self.vector.close()
        self.vector = self._make([seed or 0])
        return self.vector.reset()


def _own(infos: Mapping[str, Any]) -> dict[str, Any]:
    """Return the first member's entries. An entry `_name` says which members have `name`."""
    own = {}
    for key, values in infos.items():
        if (str(key)[:1] == "_" and key[1:] in infos) or not np.all(infos.get(f"_{key}", True)):
            continue
        if isinstance(values, Mapping):
            own[key] = _own(values)
        else:
            own[key] = values[0] if isinstance(values, list | tuple) or np.ndim(values) else values
    return own
