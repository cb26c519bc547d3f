"""`rlsys export`."""

import os
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

import rlsys
from rlsys.cloning.demonstrations import is_dataset
from rlsys.cloning.table_files import table_files
from rlsys.commands.playing import evaluated, find_players, playing
from rlsys.core.errors import InputError, RunError
from rlsys.core.extras import require_extra
from rlsys.core.scenarios import Purpose, Shard
from rlsys.core.threads import single_threaded
from rlsys.envs.actions import Actions
from rlsys.envs.factory import EnvFactory
from rlsys.execution.config import count_workers
from rlsys.job.redaction import redacting_secrets
from rlsys.job.secrets import masked
from rlsys.policies.scripted import RandomController
from rlsys.report.destination import MARK, check_destination, save
from rlsys.sampling.action_choice import fixed_choice
from rlsys.sampling.evaluator import CHOICE_SCENARIOS
from rlsys.sampling.players import Learned
from rlsys.sampling.rollout import roll_out
from rlsys.store.dataset import Dataset
from rlsys.store.folder import without_secrets
from rlsys.store.minari_datasets import PREFIX, write_minari
from rlsys.store.reading import read_episodes
from rlsys.store.run import Run, split_checkpoint

_MASK_STEPS = 100
_MUST_SAMPLE = (
    "This policy must sample its actions: draw them from the output `distribution`, as the "
    "metadata of that name describes. The output `action` is only the most likely action, which "
    "is not how rlsys evaluates this policy."
)
_BELIEF = (
    "The belief in `next_memory` assumes that `action` was taken, and is wrong after any other. "
    "Use rlsys.load_policy(run, sample=True) for this policy."
)


def export(
    source: str | Path,
    *,
    out: str | Path | None = None,
    masks: bool | None = None,
    sample: bool | None = None,
    agent: object = None,
    minari: str | None = None,
    workers: int = 0,
) -> dict[str, Any]:
    """Write a run's policy as an ONNX model, or a dataset to Minari. Return what `--json` prints.

    Args:
        source: A run's folder, with @best or @120 for another checkpoint, or a dataset's.
        out: The model's file. By default policy.onnx.
        masks: Whether the model takes an action mask. By default, if training saw any or
            the environment gives any.
        sample: Whether to record that the model's user must sample its actions. By default this
            is decided as `evaluate` decides it, which may play some episodes.
        agent: An agent's name or a policy's id, where a game's agents have different policies.
        minari: The ID that the dataset gets.
        workers: How many processes play those episodes. 0 plays them in this one.
    """
    if minari is not None:
        if out or masks is not None or sample is not None:
            raise InputError("--out, --masks and --sample are for a model. Drop them, or --minari.")
        return _to_minari(source, minari)
    if is_dataset(str(source)):
        shown = without_secrets(str(source))
        if not str(source).startswith(PREFIX) and table_files(str(source)):
            raise InputError(f"{shown} is no run or dataset of rlsys. Give the folder of one.")
        raise InputError(f"{shown} is a dataset. Add --minari name-v0.")
    require_extra("onnx", "Export to ONNX")
    path = check_destination(out or "policy.onnx", (".onnx",))
    location, which = split_checkpoint(source)
    run = Run.open(location)
    learned = Learned.of(without_secrets(str(source)), run.policies(which)).playing(agent)
    spec, parameters = learned.spec, learned.parameters
    chooses = Actions(spec.action_space).flags > 0
    if masks and not chooses:
        raise InputError("The policy has no discrete action to mask. Drop --masks.")
    needs_masks = chooses and not spec.observed_masks
    if masks is False and needs_masks and spec.masked:
        raise InputError(
            "The policy was trained with action masks, and would take forbidden actions without "
            "one. Drop --no-masks, and give the model a mask of all ones to allow every action."
        )
    if masks is None:
        # Only a `robust` policy has recorded whether it saw masks.
        masks = needs_masks and (spec.masked or _has_masks(run, required=not spec.robust))
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It reports to its makers otherwise.
    from rlsys.exchange.onnx_model import onnx_model

    digest = parameters.digest()
    notes = {"digest": digest, "rlsys": rlsys.__version__}
    actions, warnings = _how_to_act(source, sample, workers)
    warnings += [_BELIEF] * (actions == "sampled" and bool(spec.belief))
    notes |= {"actions": actions} | ({"warning": " ".join(warnings)} if warnings else {})
    notes["origin"] = MARK.decode()  # It is looked for at the end of the file.
    with single_threaded():
        model, found = onnx_model(spec, parameters, masks, notes)
    save(path, model)
    return {"out": str(path), "digest": digest, **found, "actions": actions, "warnings": warnings}


def _how_to_act(source: str | Path, sample: bool | None, workers: int) -> tuple[str, list[str]]:
    """Return "greedy", "sampled" or "unknown", and what the model's user has to be told."""
    if sample is None:
        count_workers(workers, None, 1)
        try:
            sample = _evaluation_samples(source, workers)
        except (InputError, RunError) as error:
            return "unknown", [
                "It is not known whether this policy must sample its actions, since it could not "
                "be played. Export it where its environment runs, or say so with --sample or "
                f"--no-sample. The cause: {str(error).splitlines()[0]}"
            ]
    return ("sampled", [_MUST_SAMPLE]) if sample else ("greedy", [])


def _evaluation_samples(source: str | Path, workers: int) -> bool:
    job, (player,) = find_players([source], None, None)
    assert isinstance(player, Learned)
    samples = not player.spec.deterministic
    if (greedy := fixed_choice(job.evaluation.actions, samples)) is not None:
        return samples and not greedy  # This needs no environment.
    with redacting_secrets([job]):
        evaluation = evaluated(job, player)
        with playing([job], [evaluation], CHOICE_SCENARIOS, workers, None) as evaluators:
            return not evaluators.greedy(0)


def _to_minari(source: str | Path, dataset_id: str) -> dict[str, Any]:
    require_extra("minari", "Export to Minari")
    dataset = Dataset.open(source)
    job = dataset.job
    with (
        redacting_secrets([job]),
        closing((env_factory := EnvFactory.of(job.env, job.folder)).build()) as env,
    ):
        own: Any = env
        if agents := dataset.content.get("agents"):
            from rlsys.agents.view import View

            own = View(env, agents)
        both = own.observation_space, own.action_space
    about = f"{job.env.id}, collected by rlsys with the policy {dataset.content['policy']}."
    return write_minari(
        dataset_id, partial(read_episodes, source), both, _plain_spec(env_factory), about
    )


def _plain_spec(env_factory: EnvFactory) -> EnvSpec | None:
    """Return what Minari can make the environment from, unless rlsys or a secret has a part."""
    spec, options = env_factory.find_spec(), dict(env_factory.options)
    altered = env_factory.wrappers or env_factory.preprocess or "from_env" in str(options)
    if altered or masked(options) != options or not isinstance(spec.entry_point, str):
        return None
    limit = options.pop("max_episode_steps", spec.max_episode_steps)
    return replace(spec, kwargs=spec.kwargs | options, max_episode_steps=limit)


def _has_masks(run: Run, required: bool) -> bool:
    """Args: `required` makes it an error that the environment cannot be made."""
    job = run.job
    if not job.env.masks:
        return False
    try:
        with redacting_secrets([job]), closing(EnvFactory.of(job.env, job.folder).build()) as env:
            scenarios = Shard(job.seed, Purpose.PROBE, 0, 1).scenarios()
            controller, steps = RandomController(env.action_space), min(env.horizon, _MASK_STEPS)
            return roll_out(env, controller, scenarios, steps).action_masks is not None
    except InputError as error:
        if not required:
            return False
        raise InputError(
            f"{error} It is needed only to see whether it masks actions: add --masks or --no-masks "
            "to export without it."
        ) from None
