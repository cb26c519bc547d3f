"""`rlsys export`."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

import rlsys
from rlsys.core.errors import InputError
from rlsys.core.extras import require_extra
from rlsys.core.scenarios import Purpose, Shard
from rlsys.core.threads import single_threaded
from rlsys.envs.actions import Actions
from rlsys.envs.recipe import EnvRecipe
from rlsys.job.secrets import masked
from rlsys.policies.scripted import RandomController
from rlsys.report.destination import MARK, check_destination, save
from rlsys.rollout.play import roll_out
from rlsys.runtime.hiding import hiding_secrets
from rlsys.store.dataset import Dataset
from rlsys.store.demonstrations import is_dataset
from rlsys.store.folder import without_secrets
from rlsys.store.minari_datasets import write_minari
from rlsys.store.reading import read_episodes
from rlsys.store.run import Run, split_checkpoint

_MASK_STEPS = 100


def export(
    source: str | Path,
    *,
    out: str | Path | None = None,
    masks: bool | None = None,
    minari: str | None = None,
) -> dict[str, Any]:
    """Write a run's policy as an ONNX model, or a dataset to Minari. Return what `--json` prints.

    Args:
        source: A run's folder, with @best or @120 for another checkpoint, or a dataset's.
        out: The model's file. By default policy.onnx.
        masks: Whether the model takes an action mask. By default, if the environment gives any.
        minari: The ID that the dataset gets.
    """
    if minari is not None:
        if out or masks is not None:
            raise InputError("--out and --masks are for a model. Drop them, or --minari.")
        return _to_minari(source, minari)
    if is_dataset(str(source)):
        raise InputError(f"{without_secrets(str(source))} is a dataset. Add --minari name-v0.")
    require_extra("onnx", "Export to ONNX")
    path = check_destination(out or "policy.onnx", (".onnx",))
    location, which = split_checkpoint(source)
    run = Run.open(location)
    spec, parameters = run.policy(which)
    chooses = Actions(spec.action_space).flags > 0
    if masks and not chooses:
        raise InputError("The policy has no discrete action to mask. Drop --masks.")
    if masks is None:
        masks = chooses and not spec.observed_masks and _has_masks(run)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It reports to its makers otherwise.
    from rlsys.exchange.onnx_model import onnx_model

    digest = parameters.digest()
    notes = {"digest": digest, "rlsys": rlsys.__version__, "origin": MARK.decode()}
    with single_threaded():
        model, found = onnx_model(spec, parameters, masks, notes)
    save(path, model)
    return {"out": str(path), "digest": digest, **found}


def _to_minari(source: str | Path, dataset_id: str) -> dict[str, Any]:
    require_extra("minari", "Export to Minari")
    dataset, episodes = Dataset.open(source), read_episodes(source)
    job = dataset.job
    with (
        hiding_secrets([job]),
        closing((recipe := EnvRecipe.of(job.env, job.folder)).build()) as env,
    ):
        both = env.observation_space, env.action_space
    about = f"{job.env.id}, collected by rlsys with the policy {dataset.content['policy']}."
    return write_minari(dataset_id, episodes, both, _plain_spec(recipe), about)


def _plain_spec(recipe: EnvRecipe) -> EnvSpec | None:
    """Return what Minari can make the environment from, unless rlsys or a secret has a part."""
    spec, options = recipe.find_spec(), dict(recipe.options)
    altered = recipe.wrappers or recipe.preprocess or "from_env" in str(options)
    if altered or masked(options) != options or not isinstance(spec.entry_point, str):
        return None
    limit = options.pop("max_episode_steps", spec.max_episode_steps)
    return replace(spec, kwargs=spec.kwargs | options, max_episode_steps=limit)


def _has_masks(run: Run) -> bool:
    job = run.job
    if not job.env.masks:
        return False
    try:
        with hiding_secrets([job]), closing(EnvRecipe.of(job.env, job.folder).build()) as env:
            scenarios = Shard(job.seed, Purpose.PROBE, 0, 1).scenarios()
            controller, steps = RandomController(env.action_space), min(env.horizon, _MASK_STEPS)
            return roll_out(env, controller, scenarios, steps).action_masks is not None
    except InputError as error:
        raise InputError(
            f"{error} It is needed only to see whether it masks actions: add --masks or --no-masks "
            "to export without it."
        ) from None
