"""Opening the pool and the learner that a command asked for, with Ray or without."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rlsys.core.errors import InputError
from rlsys.core.signals import interruptible
from rlsys.execution.connect import SUBMITTED, connect
from rlsys.job.schema import Job
from rlsys.repro.portably import require_kernels
from rlsys.store.folder import Folder
from rlsys.store.ledger import Ledger
from rlsys.store.results import require_free


@contextmanager
def session(
    workers: int, address: str | None, jobs: Sequence[Job], references: Iterable[str] = ()
) -> Iterator[None]:
    """Have Ray running inside the block, if there are workers to run on it."""
    require_kernels(jobs)
    with connect(address, workers, jobs, list(references)) if workers else interruptible():
        yield


def require_lasting(folder: Folder) -> None:
    """Refuse, in a submitted job, a folder that goes when the job's working folder does."""
    if SUBMITTED in os.environ and folder.path and folder.path.resolve().is_relative_to(Path.cwd()):
        raise vanishing_out(folder.name)


def result_folder(out: str | Path | None) -> Folder | None:
    """Check, before the work, the folder that is to hold its result."""
    if out is None:
        return None
    folder = Folder(out)
    require_lasting(folder)
    require_free(folder)
    return folder


def vanishing_out(name: str) -> InputError:
    return InputError(
        f"--out {name} would vanish with the job's working folder. Give a URI such as "
        "s3://bucket/folder, or an absolute path on storage that every node mounts."
    )


def require_shared(ledger: Ledger, address: str | None, job: Job) -> None:
    if address:
        from rlsys.execution.placement import require_reachable

        require_reachable(ledger.folder, ledger.claim, job.runtime.placement_timeout_s)


def command_line(*words: object) -> str:
    return shlex.join(["rlsys", *map(str, words)])
