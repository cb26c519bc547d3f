"""The driver's side of the learner's state: loading it, using it and saving it."""

from collections.abc import Sequence
from typing import Any

from rlsys.core.data import ChunkName, found_in
from rlsys.execution.pool import Pool
from rlsys.store.checkpoint import Checkpoint
from rlsys.training.messages import MethodCall


class LearnerLink:
    """Every learner process holds the same state, which it loads when that is first needed.

    Args:
        fresh: Whether the state is an audit's.
    """

    def __init__(self, pool: Pool, start: Checkpoint, fresh: bool) -> None:
        self._pool, self._start, self._fresh = pool, start, fresh
        #: The calls that have used the state since it was loaded.
        self._uses: int | None = None
        #: Whether a call has changed the state since this was last cleared.
        self.changed = False

    @property
    def loaded(self) -> bool:
        return self._uses is not None

    def use(
        self, call: MethodCall, inputs: Sequence[Any], shares: Sequence[Any], label: str
    ) -> Any:
        if self._uses is None:
            names = [name.sha256 for name in found_in(self._start.learner, ChunkName)]
            self._load(self._start.learner, self._start.chunk_bytes(names), label)
            self._uses = 0
        call, self.changed = call._replace(uses=self._uses), True
        self._uses += 1
        return self._pool.learn_together("learn", call, inputs, label, shares)

    def save(self, known: set[str], label: str) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the state as plain data, and those of its chunks that are not `known`."""
        if self._uses is None:
            return self._start.learner, {}
        return self._pool.learn("save_learner", (self._uses, known), [], label, stateful=True)

    def release(self) -> None:
        if self.loaded:
            self._load({}, {}, "an audit")

    def _load(self, saved: dict[str, Any], chunks: dict[str, bytes], label: str) -> None:
        self._pool.learn_together("load_learner", (self._fresh, saved, chunks), [], label, [])
