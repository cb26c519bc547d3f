"""Where a run continues from, and which changes to its job that allows."""

import logging
from itertools import takewhile
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.job.code import require_same_code
from rlsys.job.load import differences
from rlsys.job.schema import Job
from rlsys.job.secrets import scrubbed
from rlsys.store.folder import Folder, without_secrets
from rlsys.store.history import loss, span
from rlsys.store.manifest import DamageError, latest, manifests
from rlsys.store.readers import for_each_file
from rlsys.store.run import INPUTS, Run, files_of

logger = logging.getLogger("rlsys")


def require_same_results(folder: Folder, stored: Job, job: Job) -> None:
    """Refuse a change to the job that would make it another run."""
    changes = differences(stored, job)
    refused = [
        scrubbed(f"{key} (from {old!r} to {new!r})", stored.env.arguments)
        for key, (old, new) in changes.items()
        if not _harmless(key, old, new) and f"{key}.from_env" not in changes
    ]
    if refused:
        raise InputError(
            f"Cannot resume {folder}: its results would change with {', '.join(refused[:6])}. "
            "Undo that, or start a new --out, with --init-from to keep the weights."
        )


def code_changed(
    stored: dict[str, str] | None, found: dict[str, str], folder: Folder, job: Job
) -> bool:
    """Refuse to go on with other code, unless the job accepts that."""
    if not job.runtime.accept_changed_code:
        require_same_code(stored, found, str(folder))
    return stored not in (None, found)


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
        or key.endswith(".from_env")
        # The check may ask for it on a busy machine. A run keeps the value that it began with.
        or (key == "env.exclusive" and old is None)
        or (key == "steps" and new > old)
        or (key == "stop_at_return" and old is not None and (new is None or new > old))
        or (key == "route.stop_at_failures" and old is not None and (new is None or new < old))
        or (key == "rollout.non_finite" and new == "drop")
        or (key == "env.drop_errors" and new > old)
        # The file may have moved, as it does on every submission. Its content is compared apart.
        # A run keeps its route, and never reads the archive again.
        or (key in ("language.model", "route.archive") and None not in (old, new))
    )


def last_whole_run(folder: Folder) -> Run:
    """Return the run as of its newest whole checkpoint, without the files that are damaged."""
    unreadable = takewhile(lambda pair: not pair[1], manifests(folder))
    faults = [f"{name} in {folder} is damaged." for name, _ in unreadable]
    run = Run(folder, latest(folder, "run"))
    content, files = run.content, run.manifest.files
    run.checked = for_each_file(run.read, {n: files[n] for n in files if n.startswith(INPUTS)})
    while True:
        if not content["checkpoints"]:
            raise DamageError(
                f"No checkpoint of {folder} is whole: {faults[0]} Or choose a new --out."
            )
        last = content["checkpoints"][-1]
        try:
            run.checked |= for_each_file(run.read, {name: files[name] for name in files_of(last)})
            break
        except DamageError as error:
            faults.append(str(error))
            content["checkpoints"].pop()
    for fault in faults:
        logger.warning(
            f"{fault.removesuffix(' Restore it from a copy.')} The last whole checkpoint is that "
            f"of iteration {last['iteration']}."
        )
    _drop_the_needless(run, last["iteration"])
    for lost in run.missing:
        logger.warning(f"{folder}: {lost}")
    return run


def _drop_the_needless(run: Run, iteration: int) -> None:
    """Unlist the rows that will be played again, and damaged files that training can do without."""
    content, files = run.content, run.manifest.files
    kept_files = {name for kept in content["checkpoints"] for name in files_of(kept)}
    for name in [name for name in files if span(name)[0] > iteration]:
        del files[name]

    def is_whole(name: str) -> bool:
        if name in kept_files:  # An earlier checkpoint is read only if it is ever needed.
            return run.folder.size(name) == files[name]["bytes"]
        return run.folder.holds(name, files[name])

    unread = {name: entry for name, entry in files.items() if name not in run.checked}
    for name, whole in for_each_file(is_whole, unread).items():
        if not whole:
            del files[name]
            if lost := loss(name):
                run.missing.append(lost)
            else:
                logger.warning(f"{name} in {run.folder} has changed or gone, and no longer counts.")
    content["checkpoints"] = [
        kept for kept in content["checkpoints"] if files_of(kept) <= files.keys()
    ]
    if content["best"] and content["best"]["policy"] not in files:
        content["best"] = None
    # Format 1 repeated these from the list of files.
    content.pop("metrics", None)
    content.pop("logs", None)
