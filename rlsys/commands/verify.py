"""`rlsys verify`: check stored files against their manifest, and play a sample again."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

import rlsys
from rlsys.collection.dataset_replay import DatasetReplayer
from rlsys.commands.launch import running
from rlsys.commands.playing import as_trained, check_evaluations
from rlsys.core.errors import InputError
from rlsys.core.platform import describe_platform, platform_differences
from rlsys.core.threads import single_threaded
from rlsys.envs.factory import EnvFactory
from rlsys.execution.config import count_workers
from rlsys.execution.pool import Work
from rlsys.job.load import with_overrides
from rlsys.job.redaction import redacting_secrets
from rlsys.job.schema import EvaluationConfig, Job
from rlsys.repro.env_check import other_order
from rlsys.repro.portably import require_kernels
from rlsys.sampling.players import Scripted
from rlsys.store.dataset import Dataset
from rlsys.store.folder import Folder
from rlsys.store.manifest import DamageError, latest, manifests
from rlsys.store.run import Run
from rlsys.training.preparation import Preparation
from rlsys.training.trainer import Trainer
from rlsys.training.worker import TrainingWorker

_SAMPLED_FILES = 4


def verify(
    location: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Return `ok`, the `problems` that were found, and `notes` on what could not be checked."""
    folder = Folder(location)
    problems = [
        f"{name} in {folder} is damaged."
        for name, _ in takewhile(lambda pair: not pair[1], manifests(folder))
    ]
    try:
        manifest = latest(folder)
    except DamageError:
        return {"ok": False, "files": 0, "replayed": 0, "problems": problems, "notes": []}
    if manifest.kind not in ("run", "dataset"):
        raise InputError(f"{folder} holds a {manifest.kind}. Name a run in it, or a dataset.")
    stored = (Run if manifest.kind == "run" else Dataset)(folder, manifest)
    job = with_overrides(stored.job, overrides)
    require_kernels([job])
    workers = (
        0 if workers is None and not address else count_workers(workers, address, _SAMPLED_FILES)
    )
    problems += manifest.damage(folder).values()
    if isinstance(stored, Dataset):
        problems += _dataset_problems(stored)
    promise = manifest.content["promise"]
    notes = [f"The same bits were not promised: {reason}." for reason in promise["broken"]]
    same_version = stored.made_by in (None, rlsys.__version__)
    if not same_version:
        notes.append(
            f"This {manifest.kind} was made by rlsys {stored.made_by}, whose arithmetic may differ "
            f"from that of this version, {rlsys.__version__}. It is verified by its hashes alone."
        )
    elif differences := platform_differences(promise["platform"], describe_platform()):
        notes.append(f"The hardware or software differs here: {'; '.join(differences)}.")
    replayed = skipped = 0
    if same_version and not problems and _can_replay(job, isinstance(stored, Run), notes):
        if isinstance(stored, Run):
            replayed, mismatches = _replay_run(stored, job, workers, address)
        else:
            replayed, mismatches, skipped = _replay_dataset(stored, job, workers, address)
        if (
            mismatches
            and not workers
            and (cause := other_order(EnvFactory.of(job.env, job.folder)))
        ):
            notes.append(f"The replay cannot give the same bits here: {cause}.")
        # Where other bits are to be expected, they are no sign of damage.
        (notes if notes else problems).extend(mismatches)
    if skipped:
        notes.append(
            f"{skipped} of the sampled files are verified by their hashes alone. A replay needs "
            "actions that they lack: those of a game's other agents, or of the episodes that a "
            "native vector dropped."
        )
    notes += stored.missing if isinstance(stored, Run) else []
    counts = {"files": len(manifest.files), "replayed": replayed}
    return {"ok": not problems, **counts, "problems": problems, "notes": notes}


def _can_replay(job: Job, trained: bool, notes: list[str]) -> bool:
    try:
        if trained:
            Preparation(job).close()
        else:
            check_evaluations([as_trained(job, Scripted("random", job.folder))])
    except InputError as error:
        notes.append(f"No episode was replayed. {error}")
        return False
    return True


def _dataset_problems(dataset: Dataset) -> list[str]:
    if not dataset.content["complete"]:
        return [f"{dataset.folder} is not complete. Run its `rlsys collect` again with --resume."]
    return [
        f"{name} in {dataset.folder} is no part of the dataset, yet readers count it. Move it."
        for name in dataset.folder.names(recursive=True)
        if name.endswith(".parquet") and name not in dataset.manifest.files
    ]


def _replay_run(run: Run, job: Job, workers: int, address: str | None) -> tuple[int, list[str]]:
    """Play and learn the iteration after the last checkpoint but one, and compare its metrics."""
    if len(run.content["checkpoints"]) < 2:
        return 0, []
    state = run.state(-2)
    with redacting_secrets([job]), closing(Preparation(job)) as prepared:
        setup = prepared.restore(run)
    worker, gpus = partial(TrainingWorker, setup), prepared.algorithm.gpus
    with running(worker, [job], workers, address, learner_gpus=gpus) as pool, single_threaded():
        # A curriculum may read the evaluation's metrics.
        trainer = Trainer(setup, pool, job.evaluation if job.env.curriculum else EvaluationConfig())
        found = next(trainer.run(state, state.steps + 1)).metrics
    stored = next((row for row in run.metrics() if row["iteration"] == found["iteration"]), None)
    if stored is None:
        return 0, []
    return found["episodes"] - state.episodes, [
        f"Iteration {found['iteration']} replays with {key} {found[key]}, not {stored[key]}. "
        "Check whether the environment has changed."
        for key in found
        if found[key] != stored.get(key, found[key])
    ][:1]


def _replay_dataset(
    dataset: Dataset, job: Job, workers: int, address: str | None
) -> tuple[int, list[str], int]:
    """Return the count of replayed episodes, the mismatches, and the count of skipped files."""
    names = sorted(name for name in dataset.manifest.files if name.endswith(".parquet"))
    picks = np.unique(np.linspace(0, len(names) - 1, min(_SAMPLED_FILES, len(names)), dtype=int))
    evaluation = as_trained(job, Scripted("random", job.folder))
    worker = partial(DatasetReplayer, evaluation, dataset.folder, dataset.content)
    with running(worker, [job], workers, address) as pool:
        results = pool.map(Work("replay", None, [names[pick] for pick in picks], "the replay"))
    counts = [count for count, _ in results]
    return sum(counts), [fault for _, fault in results if fault], counts.count(0)
