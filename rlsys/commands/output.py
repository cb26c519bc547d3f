"""The folder that a long command writes: resuming it, claiming it, its workers."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from rlsys.commands.launch import require_lasting, sent_with, session
from rlsys.core.errors import InputError
from rlsys.core.platform import describe_platform
from rlsys.envs.factory import EnvFactory
from rlsys.execution.config import PoolConfig
from rlsys.execution.opening import open_pool
from rlsys.execution.pool import Pool
from rlsys.job.code import code_changed
from rlsys.job.data_files import DataFiles
from rlsys.job.redaction import redacting_secrets
from rlsys.job.schema import Job
from rlsys.job.secrets import scrubbed
from rlsys.repro.env_check import check_env, other_order
from rlsys.repro.promise import (
    CHANGED_CODE,
    CHANGED_DATA,
    break_promise,
    check_promise,
)
from rlsys.store.folder import Folder
from rlsys.store.ledger import Ledger, holds_results
from rlsys.store.manifest import Manifest, latest


class Output(ExitStack):
    """Call its methods in their order here. Leaving it stops the workers and frees the folder.

    Whatever may refuse the input comes before `claim`, which stops a driver that is at work.
    """

    def __init__(self, folder: Folder, kind: str, resume: bool) -> None:
        super().__init__()
        require_lasting(folder)
        self.folder, self._kind, self._resume = folder, kind, resume
        #: The manifest of what is resumed, as it was before the claim.
        self.earlier = self._newest()
        self._promise: dict[str, Any] | None = None

    def check_inputs(self, jobs: Sequence[Job], data: DataFiles, code: dict[str, str]) -> None:
        """Refuse to resume with other code or data files than the stored results came from."""
        self._jobs, self._data, self._code = jobs, data, code
        self.enter_context(redacting_secrets(jobs))
        if self.earlier:
            self.record_inputs(self.earlier.content)

    def claim(self) -> Manifest | None:
        """Become the folder's one writer. Return its manifest as that is now, if it has one."""
        self.ledger = Ledger(self.folder, self._data)
        self.callback(self.ledger.release)
        if self._kind == "run":
            redact = partial(scrubbed, options=self._jobs[0].env.arguments)
            self.enter_context(self.ledger.live.beating(redact))
        if not (manifest := self._newest()) and self.earlier:
            raise InputError(f"The {self._kind} in {self.folder} was just deleted. Start again.")
        return manifest

    def connect(self, workers: int, address: str | None, references: Iterable[str] = ()) -> None:
        """Start or join Ray if there are workers, and check that those who write see the folder."""
        self._workers, self._address = workers, address
        self.enter_context(session(workers, address, self._jobs, references))
        if workers and address and self._kind != "run":  # Only the driver writes a run.
            from rlsys.execution.placement import require_reachable

            timeout_s = self._jobs[0].runtime.placement_timeout_s
            require_reachable(self.folder, self.ledger.claim, timeout_s)

    def record_inputs(self, content: dict[str, Any]) -> list[str]:
        """Put the hashes of code and data in a manifest. Return the changes that were accepted."""
        accept = self._jobs[0].runtime.accept_changed_code
        code = code_changed(content["code"], self._code, self.folder, accept)
        data = self._data.compare(content, str(self.folder))
        content["code"] = self._code
        return [CHANGED_CODE] * code + [CHANGED_DATA] * data

    def renew_promise(self, content: dict[str, Any], env: EnvFactory, plays_here: bool) -> None:
        """Before new work, record why its bits are not promised. Workers are checked from now."""
        self._promise = promise = content["promise"]
        reasons = *self.record_inputs(content), check_env(env).impure
        for reason in filter(None, [*reasons, other_order(env) if plays_here else None]):
            break_promise(promise, reason)
        check_promise(promise, "The driver", describe_platform(), None)

    def start_workers(self, factory: Callable[[], Any], **options: Any) -> Pool:
        """Start workers that `factory` builds. `options` are a `PoolConfig`'s."""
        check = partial(check_promise, self._promise) if self._promise else None
        where = self._workers, self._jobs[0].runtime, bool(self._address)
        factory = sent_with(factory, self._jobs) if self._workers else factory
        config = PoolConfig(factory, *where, on_worker=check, **options)
        return self.enter_context(open_pool(config))

    def _newest(self) -> Manifest | None:
        found = holds_results(self.folder, self._kind, self._resume)
        return latest(self.folder, self._kind) if found else None


def promise_warnings(content: dict[str, Any]) -> list[str]:
    return [f"Not reproducible: {reason}." for reason in content["promise"]["broken"]]
