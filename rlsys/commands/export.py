"""`rlsys export`."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import rlsys
from rlsys.core.errors import InputError
from rlsys.core.extras import require_extra
from rlsys.core.scenarios import Purpose, Shard
from rlsys.core.threads import single_threaded
from rlsys.envs.actions import Actions
from rlsys.envs.recipe import EnvRecipe
from rlsys.policies.scripted import RandomController
from rlsys.report.destination import MARK, check_destination, save
from rlsys.rollout.play import roll_out
from rlsys.runtime.hiding import hiding_secrets
from rlsys.store.run import Run, split_checkpoint

_MASK_STEPS = 100


def export(
    source: str | Path,
    *,
    out: str | Path | None = None,
    masks: bool | None = None,
) -> dict[str, Any]:
    """Write a run's policy as an ONNX model, and return what `rlsys export --json` prints.

    Args:
        source: A run's folder, with @best or @120 for another checkpoint than the last.
        out: The model's file. By default policy.onnx.
        masks: Whether the model takes an action mask. By default, if the environment gives any.
    """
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
