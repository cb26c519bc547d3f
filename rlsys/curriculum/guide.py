"""The user's `curriculum(options, metrics)` as a `Guide`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlsys.core.data import plain_copy
from rlsys.core.errors import InputError, RunError
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.scenarios import Stream, stream
from rlsys.envs.raised_at import raised_at
from rlsys.job.modules import import_callable
from rlsys.sampling.guide import Guide

Options = dict[str, Any]


@dataclass
class Curriculum(Guide):
    """Its state holds the answers for this iteration and, with a lag, for the next."""

    #: `module:function`, which only the driver imports.
    reference: str
    folder: Path
    seed: int
    lag: int
    #: The first answer, once it has been asked for, and on a worker that of the current call.
    first: Options | None = field(default=None, compare=False)
    current: Options | None = field(default=None, compare=False)
    chooses_starts = True

    def first_state(self) -> dict[str, Any]:
        if self.first is None:
            self.first = self._ask(None, {})
        return {"options": [self.first] * (1 + self.lag)}

    def adapt(self, state: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
        answers = state["options"]
        return {"options": [*answers[1:], self._ask(answers[-1], metrics)]}

    def starts(self, state: dict[str, Any]) -> Sequence[Any]:
        return state["options"][0], state["options"][-1]

    def begin(self, starts: Any) -> None:
        self.current = starts

    def reset_options(self) -> Options | None:
        return self.current

    def _ask(self, options: Options | None, metrics: dict[str, Any]) -> Options:
        function, iteration = (
            import_callable(self.reference, self.folder),
            metrics.get("iteration", 0),
        )
        seed = int(stream(self.seed, Stream.START, iteration, 1).integers(2**32))
        when = f"after iteration {iteration}" if iteration else "at first, given None and {}"
        failure = RunError if iteration else InputError
        try:
            answer = with_seeded_globals(seed, lambda: function(plain_copy(options), dict(metrics)))
        except Exception as error:
            raise failure(
                f"The curriculum {self.reference} raised {error!r:.200} {when}. Correct it, as a "
                "function of (options, metrics). A metric is None or missing where an iteration "
                f"has no value for it, as when no episode ended.{raised_at(error)}"
            ) from error
        try:
            if not isinstance(answer, dict):
                raise InputError(f"It is {answer!r:.80}. Return a dictionary of reset's options.")
            return plain_copy(answer, "The answer")
        except InputError as error:
            raise failure(
                f"Cannot use the answer of the curriculum {self.reference} {when}. {error}"
            ) from None
