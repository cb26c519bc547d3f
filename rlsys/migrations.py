"""How what earlier versions stored is read as today's formats. No other module knows the old ones.

Each migration runs when the stored data is opened, and leaves today's data as it is.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.core.chunk import Chunk
from rlsys.core.data import ChunkName, Parameters
from rlsys.core.errors import InputError
from rlsys.core.trees import tree_from_bytes, tree_of, under
from rlsys.envs import spaces
from rlsys.envs.batch import LAST_RESORT
from rlsys.envs.factory import EnvFactory
from rlsys.job.load import build_job, with_defaults
from rlsys.job.schema import Job
from rlsys.sampling import places

Tree = dict[str, Any]

#: Where a run of 0.3.0 or earlier kept the archive that it made before training.
ARCHIVE_INPUT = "route/archive.safetensors"
# A checkpoint of format 2 was a list of these.
_FIELDS_2 = "parameters learned shaping iteration steps episodes successes dropped cut empty"
# The jobs of 0.1.0 had the keys of both its algorithms, and so has each run's job.toml.
_ALGORITHM_KEYS_0_1 = (
    "estimator discount baseline gae_lambda standardize entropy shaping_entropy learning_rate "
    "momentum value_learning_rate decay_steps scenarios population step_size diagonal_above"
)
# What PPO did before it had these keys, or before they had today's defaults.
_PPO_0_4 = {"first_segment": 32, "segment_growth": 0.125, "refresh_steps": 0}
_PPO_0_4 |= {"critic_boost": 0.0, "confident_entropy": 0.0}


def manifest_content(kind: str, content: Tree) -> Tree:
    """Give a manifest's content the entries that later versions added."""
    if kind == "sweep":
        return {"code": {}, "extended": {}} | content
    if kind == "dataset":
        # Format 1 gave the first shard's numbers a column each, and its files stay as they are.
        columns = dict.fromkeys(content.get("info_keys", ()), ("float32", None))
        added: Tree = {"fixed_info": columns, "info": {}, "shaped": False, "single_shards": 0}
        added |= {"routes": False, "until": None, "identity": None, "code": None}
        parts = {name: {"cut": 0} | counts for name, counts in content["parts"].items()}
        return added | content | {"parts": parts}
    if kind != "run":
        return content
    # 0.1.0 chose its best policy on the evaluation scenarios themselves.
    evaluation, platform = content["job"]["evaluation"], content["promise"]["platform"] or {}
    chosen = platform.get("rlsys") == "0.1.0" and evaluation["every"]
    added = {"best_chosen_on": evaluation["scenarios"] if chosen else 0, "missing": []}
    added |= {"learns": True, "maximises": content.get("learns", True)}
    added |= {"code": None, "ended": None, "simulator_steps": 0}
    # Format 1 repeated these two from the list of files.
    content = {key: value for key, value in content.items() if key not in ("metrics", "logs")}
    return added | content | {"checkpoints": [{"chunks": {}} | c for c in content["checkpoints"]]}


def unstamped_parts(content: Tree) -> range:
    """Return the parts that a killed driver of format 1 may have left with no sign of a dataset."""
    return range(0 if content["identity"] else ceil(content["episodes"] / content["part_episodes"]))


def unlisted_sweep_files(
    version: int, read: Callable[[str], bytes | None], to_parquet: Callable[[Any], bytes]
) -> dict[str, bytes]:
    """Format 1 listed no files. Its result is known by its form, and its table by the result."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    found = {}
    with suppress(ValueError, LookupError, TypeError, pa.ArrowException, OSError):
        if version == 1 and (result := json.loads(read("result.json") or b""))["kind"] == "sweep":
            found["result.json"] = json.dumps(result, indent=1).encode()
            stored, due = read("results.parquet") or b"", to_parquet(result["rows"])
            if pq.read_table(pa.BufferReader(stored)) == pq.read_table(pa.BufferReader(due)):
                found["results.parquet"] = stored
    return found


def result(stored: Tree) -> Tree:
    """In 0.1.0 a race ended at a cost a step, and a scaling benchmark fitted only the overhead."""
    if stored["kind"] == "race" and "target_cost" in stored:
        return stored | {"measure": "cost", "target": stored["target_cost"], "unit": " a step"}
    if stored["kind"] == "scaling" and "per_shard_s" in (model := stored.get("model", {})):
        costs = {"overhead_s": {"fixed": model["fixed_s"], "shards": model["per_shard_s"]}}
        return stored | {"model": model | {"costs": costs}}
    return stored


def archive(tree: Mapping[str, Any]) -> Tree:
    """In format 1 default cells had fixed bins, which such an archive keeps."""
    return {"grid": None, "sketches": np.zeros((len(tree["keys"]), 0), np.uint8), **tree}


def route(tree: Tree) -> Tree:
    return {"grid": None, "until_event": False} | tree


def stored_job(tables: Mapping[str, Any], folder: Path) -> Job:
    """Return the job that results were stored with, by this version or an earlier one."""
    # The first version had none of these, and stored the keys of all its algorithms.
    env = {"preprocess": False, "masks": False, "revision": 1, **tables["env"]}
    policy = {"encoders": False, **tables.get("policy", {})}
    algorithm = tables.get("algorithm", {})
    if algorithm.get("name") == "ppo" and "sequence" in algorithm:  # A run's job has every key.
        algorithm = _PPO_0_4 | algorithm
    if "agents" not in tables and re.search(r"[:/]", env["id"]) and "ALE/" not in env["id"]:
        tables = {**tables, "agents": {"opponents": 0}}  # It may be a game, which had no pool.
    job = build_job({**tables, "env": env, "policy": policy, "algorithm": algorithm}, folder)
    job._inherited = frozenset(f"algorithm.{key}" for key in job.algorithm.settings)
    return job


def as_begun(stored: Any, folder: Path) -> Job:
    """Return a `Stored`'s job, with the step limit that 0.1.0 gave an environment without one."""
    if stored.made_by != "0.1.0":
        return stored.job
    stored.job._inherited |= {f"algorithm.{key}" for key in _ALGORITHM_KEYS_0_1.split()}
    with suppress(InputError):  # Whatever needs the environment will say what is wrong.
        env_factory = EnvFactory.of(stored.job.env, folder)
        if not env_factory.find_spec().max_episode_steps and not env_factory.built_in:
            with closing(env_factory.build()) as env:
                if env.horizon == LAST_RESORT:
                    limit = {"max_episode_steps": 1000}
                    return with_defaults(stored.job, {"env": {"options": limit}})
    return stored.job


def policy_header(header: Tree) -> Tree:
    if header["version"] == 1 and spaces.is_image(spaces.from_json(header["observation_space"])):
        header["observation_space"].update(low=0, high=255)  # It scaled every image so.
    absent = dict.fromkeys(("observed_masks", "masked", "robust"), False) | {"agents": ()}
    return absent | header | {"config": {"encoders": False, **header["config"]}}


def checkpoint_fields(tensors: dict[str, np.ndarray], header: Tree, algorithm: str | None) -> Tree:
    if header["version"] == 3:
        found = tree_of(tensors, header)
    else:
        found = _fields_before_format_3(tensors, header, algorithm)
    if algorithm == "explore":
        found["learned"] = {"horizon": None, "found": {}, "grown": (0, 0)} | found["learned"]
    if lanes := found.get("lanes"):
        packed = [_packed_place(place) for place in lanes["places"] if place]
        lanes |= {"places": packed, "logs": [[] for _ in packed]}
    return found


def _packed_place(old: Tree) -> bytes:
    """Before format 4, each row's "past" was its episode's actions, or what its simulator saved."""
    pasts, carry, actions = old["pasts"], old["carry"], None
    rows = {
        name: old[name] for name in ("episodes", "lengths", "checks", "returns", "idle", "drift")
    }
    if isinstance(pasts[0], np.ndarray):
        longest = max(map(len, pasts))
        actions = np.zeros((longest, len(pasts), *pasts[0].shape[1:]), pasts[0].dtype)
        for row, past in enumerate(pasts):
            actions[longest - len(past) :, row] = past
    rows["saved"] = pasts if actions is None else [None] * len(pasts)
    rows |= {f"memory.{name}": array for name, array in old["memory"].items()}
    carry = None if carry[0] is None else np.stack(carry)
    return places.pack(
        {"segments": old["segments"], "actions": actions, "carry": carry, "rows": rows}
    )


def _fields_before_format_3(tensors: Tree, header: Tree, algorithm: str | None) -> Tree:
    """Formats 1 and 2 held the lanes and the learner's state in the algorithm's one state."""
    if header["version"] == 1:
        found = _fields_of_format_1(tensors, header)
    else:
        found = dict(zip(_FIELDS_2.split(), tree_of(tensors, header), strict=True))
    learned, chunks = found["learned"], {}
    if algorithm in ("ppo", "qlearning"):
        waiting = learned.pop("waiting")
        request = waiting and dict(zip(("policy", "drift", "steps"), waiting, strict=False))
        found["lanes"] = {"places": learned.pop("places"), "waiting": request}
    if algorithm == "qlearning":
        buffer = [Chunk(tree_from_bytes(each, "memory", 1)) for each in learned.pop("memories")]
        chunks = {chunk.sha256: chunk.to_bytes() for chunk in buffer}
        names = [ChunkName(chunk.sha256) for chunk in buffer]
        found["learner"] = {"": {"values": learned.pop("values"), "replay_buffer": names}}
    elif algorithm == "cloning":
        optimizer = _adam(learned.pop("averages"), learned.pop("updates"))
        found["learner"] = {"": {"optimizer": optimizer}}
    elif algorithm in ("ppo", "reinforce"):
        found |= _with_turns(learned, algorithm)
    return found | {"chunks": chunks}


def _with_turns(learned: Tree, algorithm: str) -> Tree:
    """With a language reward, an unguided learner's state lay under the key "shelf"."""
    split = _ppo if algorithm == "ppo" else _reinforce
    first, shelf = learned.pop("first", None), learned.pop("shelf", None)
    aside, overtaken = learned.pop("aside", False), learned.pop("swapped", False)
    names = ("unguided", "") if overtaken else ("", "unguided")
    learner = {names[0]: split(learned)}
    if shelf:
        learner[names[1]] = split(shelf)
        shelf |= {"waiting": None} if algorithm == "reinforce" else {}
    elif first and algorithm == "ppo":
        shelf = {"policy": first, "drifts": learned["drifts"]}
    if first:
        learned["turns"] = {"first": first, "other": shelf, "aside": aside, "overtaken": overtaken}
    return {"learner": learner}


def _ppo(state: Tree) -> Tree:
    """Take the learner's part out of a state."""
    state["drifts"] = state.pop("seeking")
    return {
        "critic": state.pop("value_weights"),
        "critic_scale": state.pop("value_scale"),
        "optimizer": _adam(state.pop("averages"), state.pop("adam_steps")),
        **{key: state.pop(key) for key in ("learning_rate", "updates")},
    }


def _reinforce(state: Tree) -> Tree:
    steps = state.pop("updates")
    return {
        "optimizer": _adam(state.pop("policy_averages"), steps),
        "critic_optimizer": _adam(state.pop("value_averages"), steps),
    }


def _adam(moments: np.ndarray, steps: int) -> Tree:
    """The first moment was that of the objective's gradient, and not of the loss's."""
    return {"moments": np.stack([-moments[0], moments[1]]), "steps": steps}


def _fields_of_format_1(tensors: dict[str, np.ndarray], header: Tree) -> Tree:
    """It held a queue of snapshots beside named arrays and numbers, which keep their names."""
    snapshots: list[Tree] = []
    for index in range(header["snapshots"]):
        parts: Tree = under(f"snapshot{index}.", tensors)
        snapshots.append(
            {"policy": Parameters(parts.pop("weights"), parts.pop("moments")), **parts}
        )
    arrays, counts = under("algorithm.", tensors), header["counts"]
    learned = {
        **{f"{k}_averages" if k in ("policy", "value") else k: v for k, v in arrays.items()},
        **snapshots[-1],
        **header["values"],
        "updates": counts.pop("updates"),
        "waiting": snapshots[0] if len(snapshots) > 1 else None,
    }
    return {
        "parameters": learned["policy"],
        "learned": learned,
        "shaping": header["values"],
        **counts,
    }
