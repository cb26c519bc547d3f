"""Starting the workers that a command asked for, with Ray or without."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.signals import interruptible
from rlsys.execution.config import PoolConfig
from rlsys.execution.connect import SUBMITTED, connect
from rlsys.execution.opening import open_pool
from rlsys.execution.pool import Pool
from rlsys.job.definitions import carrying
from rlsys.job.redaction import redacting_secrets
from rlsys.job.schema import Job
from rlsys.repro.portably import require_kernels
from rlsys.store.folder import Folder
from rlsys.store.results import require_free


@contextmanager
def session(
    workers: int, address: str | None, jobs: Sequence[Job], references: Iterable[str] = ()
) -> Iterator[None]:
    """Have Ray running inside the block, if there are workers to run on it."""
    require_kernels(jobs)
    with connect(address, workers, jobs, list(references)) if workers else interruptible():
        yield


@contextmanager
def running(
    factory: Callable[[], Any],
    jobs: Sequence[Job],
    workers: int = 0,
    address: str | None = None,
    references: Iterable[str] = (),
    **options: Any,
) -> Iterator[Pool]:
    """Start Ray if need be, and workers that `factory` builds. `options` are a `PoolConfig`'s."""
    references = list(references)
    factory = sent_with(factory, jobs, references) if workers else factory
    config = PoolConfig(factory, workers, jobs[0].runtime, bool(address), **options)
    with (
        redacting_secrets(jobs),
        session(workers, address, jobs, references),
        open_pool(config) as pool,
    ):
        yield pool


def sent_with(
    factory: Callable[[], Any], jobs: Sequence[Job], references: Iterable[str] = ()
) -> Callable[[], Any]:
    """Return a factory that brings workers what the jobs name of a script or a notebook."""
    return carrying(factory, {*references, *(each for job in jobs for each in job.references)})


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


def command_line(*words: object) -> str:
    return shlex.join(["rlsys", *map(str, words)])
