"""The state that stays in the learner's process: keeping it, saving it and loading it."""

from collections.abc import Collection, Mapping
from typing import Any

from rlsys.algorithms.interface import Algorithm, LearnerHandle, LearnerState
from rlsys.core.chunk import Chunk
from rlsys.core.data import ChunkName, is_tensor, mapped, plain_copy
from rlsys.core.errors import InputError, LearnerLostError
from rlsys.core.global_rngs import with_seeded_globals


class Learner:
    """Each use names the number of uses before it, which a restarted process does not have."""

    def __init__(self) -> None:
        self._uses: int | None = None
        #: By the handle's name: what is built, and what was loaded and has not been used yet.
        self._states: dict[str, LearnerState] = {}
        self._saved: dict[str, dict[str, Any]] = {}
        #: The keys under which `new_learner` put an object that can load a `state_dict`.
        self._loadable: dict[str, set[str]] = {}

    def load(self, saved: dict[str, Any], chunks: Mapping[str, bytes]) -> None:
        found = {name: Chunk.from_bytes(data, name) for name, data in chunks.items()}
        self._states, self._uses = {}, 0
        self._saved = mapped(plain_copy(saved), ChunkName, lambda name: found[name.sha256])

    def count(self, uses: int) -> None:
        self._require(uses)
        self._uses = uses + 1

    def use(self, algorithm: Algorithm, handle: LearnerHandle) -> LearnerState:
        if handle.name not in self._states:
            self._states[handle.name] = self._built(algorithm, handle)
        return self._states[handle.name]

    def save(self, uses: int, known: Collection[str]) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the states as plain data, and those of their chunks that are not `known`."""
        self._require(uses)
        new: dict[str, bytes] = {}

        def named(chunk: Chunk) -> ChunkName:
            if chunk.sha256 not in known:
                new[chunk.sha256] = chunk.to_bytes()
            return ChunkName(chunk.sha256)

        states = self._saved | {
            name: {k: v.state_dict() if k in self._loadable[name] else v for k, v in state.items()}
            for name, state in self._states.items()
        }
        return {
            name: plain_copy(mapped(state, Chunk, named), "learner")
            for name, state in states.items()
        }, new

    def _require(self, uses: int) -> None:
        if uses != self._uses:
            raise LearnerLostError("It was restarted, or its last result was lost.")

    def _built(self, algorithm: Algorithm, handle: LearnerHandle) -> LearnerState:
        state = with_seeded_globals(
            algorithm.task.seed, lambda: algorithm.new_learner(plain_copy(handle.parameters))
        )
        if not isinstance(state, dict):
            raise InputError("The algorithm's new_learner() must return a dictionary.")
        loadable = {key for key, value in state.items() if hasattr(value, "load_state_dict")}
        self._loadable[handle.name] = loadable
        if (saved := self._saved.pop(handle.name, None)) is None:
            return state
        for key, value in saved.items():
            if key in loadable:
                state[key].load_state_dict(value)
            elif is_tensor(state.get(key)):  # An optimiser may hold this very tensor.
                state[key].data = value.to(state[key].device)
            else:
                state[key] = value
        return {key: state[key] for key in saved}
