"""Where a run continues from: its newest whole checkpoint."""

import logging
from itertools import takewhile

from rlsys.store.folder import Folder
from rlsys.store.history import loss, span
from rlsys.store.manifest import DamageError, latest, manifests
from rlsys.store.readers import for_each_file
from rlsys.store.run import INPUTS, Run, files_of

logger = logging.getLogger("rlsys")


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
    _unlist_unusable(run, last["iteration"])
    for lost in run.missing:
        logger.warning(f"{folder}: {lost}")
    return run


def _unlist_unusable(run: Run, iteration: int) -> None:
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
