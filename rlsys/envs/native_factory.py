"""Making the vector form of a job's environment, for `env.native_vector`."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import vector as vector_wrappers

from rlsys.core.errors import InputError
from rlsys.core.global_rngs import seeded_globals
from rlsys.envs.vectors import EnvPoolEnv, is_pool, make_pool, require_one_player
from rlsys.envs.wrapping import takes, wrapped
from rlsys.job.modules import import_callable

#: ALE's vector then plays the game that `env.preprocess` describes, on one core.
_ALE_OPTIONS = {"reward_clipping": False, "use_fire_reset": False, "num_threads": 1}


def vector_creator(spec: EnvSpec) -> Callable[..., Any] | None:
    """Return what makes a vector of the environment, if anything does."""
    entry: Any = spec.vector_entry_point or spec.entry_point
    make = load_env_creator(entry) if isinstance(entry, str) else entry
    return make if spec.vector_entry_point or _pool_task(make) or takes(make, "num_envs") else None


def seeded_as_made(spec: EnvSpec) -> bool:
    make: Any = vector_creator(spec)
    return bool(_pool_task(make)) or takes(make, "seed")


def make_vector(
    spec: EnvSpec,
    options: dict[str, Any],
    around: list[dict[str, Any]],
    folder: Path,
    seeds: Sequence[int],
) -> Any:
    """Return a vector with a member for each seed, in its wrappers."""
    make: Any = vector_creator(spec)
    if ours := sorted(options.keys() & {"num_envs", "batch_size"}):
        raise InputError(
            f"rollout.shard_size is the size of a native vector. Remove {ours[0]} from env.options."
        )
    # Vectors that draw a map as they are made must all draw the same one.
    with seeded_globals(0):
        if task := _pool_task(make):
            vector = make_pool(task, seeds, **options)
        else:
            vector = make(num_envs=len(seeds), **_arguments(make, spec.kwargs | options, seeds[0]))
        try:
            _require_vector(vector, len(seeds))
            for entry in around:
                vector = wrapped(vector, _for_vectors(entry, folder), folder)
        except BaseException:
            getattr(vector, "close", list)()
            raise
    return vector


def _pool_task(make: Any) -> str | None:
    return make.args[0] if getattr(make, "func", None) is EnvPoolEnv else None


def _arguments(make: Any, options: dict[str, Any], seed: int) -> dict[str, Any]:
    if getattr(make, "__module__", "").startswith("ale_py."):
        options = _ALE_OPTIONS | options
    # A vector that takes no step limit is cut by rlsys, and one that takes no mode may still draw.
    unknown = [name for name in ("render_mode", "max_episode_steps") if not takes(make, name, True)]
    options = {name: value for name, value in options.items() if name not in unknown}
    return {"seed": seed} | options if takes(make, "seed") else options


def _require_vector(vector: Any, count: int) -> None:
    with warnings.catch_warnings(action="ignore"):  # EnvPool's, of its spaces' precision.
        names = "num_envs", "single_observation_space", "single_action_space", "metadata"
        missing = [name for name in names if not hasattr(vector, name)]
    if missing:
        raise InputError(
            f"With env.native_vector the environment must be a gymnasium.vector.VectorEnv, but "
            f"{vector!r:.80} has no {missing[0]}. Return a vector, or remove env.native_vector."
        )
    if vector.num_envs != count:
        raise InputError(
            f"The vector environment has {vector.num_envs} members, where {count} were asked for. "
            "Have its function take num_envs, and pass that on."
        )
    if is_pool(vector):
        require_one_player(vector)


def _for_vectors(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Gymnasium has vector forms of some of its wrappers, under the same names."""
    module, _, name = entry["id"].rpartition(":")
    if module == "gymnasium.wrappers" and hasattr(vector_wrappers, name):
        return entry | {"id": f"{module}.vector:{name}"}
    wrapper = import_callable(entry["id"], folder)
    if isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Env):
        raise InputError(
            f"{entry['id']} wraps a single environment, and a native vector needs a "
            "gymnasium.vector.VectorWrapper. Use one of those, or remove env.native_vector."
        )
    return entry
