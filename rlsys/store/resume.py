"""Where a run continues from, and which changes to its job that allows."""

import logging
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.job.load import differences
from rlsys.job.schema import Job
from rlsys.store.folder import Folder, without_secrets
from rlsys.store.manifest import DamageError, manifests
from rlsys.store.run import INPUTS, Run

logger = logging.getLogger("rlsys")


def require_same_results(folder: Folder, stored: Job, job: Job) -> None:
    """Refuse a change to the job that would make it another run."""
    refused = [
        f"{key} (from {old!r} to {new!r})"
        for key, (old, new) in differences(stored, job).items()
        if not _harmless(key, old, new)
    ]
    if refused:
        raise InputError(
            f"Cannot resume {folder}: its results would change with {', '.join(refused[:6])}. "
            "Undo that, or start a new --out, with --init-from to keep the weights."
        )


def require_same_start(run: Run, init_from: str | Path | None) -> None:
    """A resume need not repeat --init-from, but must not name another run."""
    origin = (run.content["init_from"] or {}).get("run")
    if init_from and without_secrets(str(init_from)) != origin:
        raise InputError(
            f"Cannot resume {run.folder}: its results would change with --init-from, as it began "
            f"from {origin or 'new weights'}. Drop --init-from, or choose a new --out."
        )


def _harmless(key: str, old: Any, new: Any) -> bool:
    return (
        key.startswith("runtime.")
        or (key == "steps" and new > old)
        or (key == "rollout.non_finite" and new == "drop")
        # The file may have moved, as it does on every submission. Its content is compared apart.
        or (key == "language.model" and None not in (old, new))
    )


def last_whole_run(folder: Folder) -> Run:
    """Return the run as of the newest checkpoint that is whole, with all rows before it."""
    faults: list[str] = []
    for name, manifest in manifests(folder):
        if manifest is None:
            faults.append(f"{name} in {folder} is damaged.")
            continue
        content, damage = manifest.content, manifest.damage(folder)
        last = content["checkpoints"][-1]
        inputs = [name for name in manifest.files if name.startswith(INPUTS)]
        needed = [last["policy"], last["learner"], *content["metrics"], *inputs]
        if broken := [damage[name] for name in needed if name in damage]:
            faults.append(broken[0])
            continue
        # What training doesn't need can be done without.
        content["checkpoints"] = [
            kept for kept in content["checkpoints"] if not damage.keys() & set(kept.values())
        ]
        content["logs"] = [name for name in content["logs"] if name not in damage]
        if content["best"] and content["best"]["policy"] in damage:
            content["best"] = None
        manifest.files = {k: entry for k, entry in manifest.files.items() if k not in damage}
        # An older manifest also lists checkpoints that were pruned since, which is no damage.
        for fault in dict.fromkeys(faults or damage.values()):
            logger.warning(
                f"{fault.removesuffix(' Restore it from a copy.')} The last whole checkpoint is "
                f"that of iteration {last['iteration']}."
            )
        return Run(folder, manifest)
    raise DamageError(f"No checkpoint of {folder} is whole: {faults[0]} Or choose a new --out.")
