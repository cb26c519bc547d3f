"""The user's `on_iteration`: what it is given, and the metrics that it adds."""

from collections.abc import Callable
from typing import Any

from rlsys.commands.training_run import TrainingRun
from rlsys.core.callbacks import wants_policy
from rlsys.core.errors import InputError, StopTraining
from rlsys.job.schema import Job
from rlsys.sampling.loaded_policy import LoadedPolicy
from rlsys.sampling.players import Learned
from rlsys.store.checkpoint import Checkpoint, Iteration
from rlsys.training.accounting import numbers


class Callback:
    def __init__(self, function: Callable[..., object], job: Job) -> None:
        if not callable(function):
            raise InputError(
                f"on_iteration cannot be {function!r:.80}. Give a function of (job, metrics), or "
                "of (job, metrics, policy)."
            )
        self._function, self._job, self._wants_policy = function, job, wants_policy(function)

    def __call__(self, iteration: Iteration, run: TrainingRun) -> bool:
        """Add the function's metrics to the iteration's. Say whether it asks to stop."""
        row, stop = dict(iteration.metrics), False
        policy = [_policy(iteration.state, run)] if self._wants_policy else []
        try:
            self._function(self._job, row, *policy)
        except StopTraining:
            stop = True
        added: dict[str, Any] = {k: v for k, v in row.items() if k not in iteration.metrics}
        iteration.metrics.update(numbers(added, "on_iteration"))
        return stop


def _policy(state: Checkpoint, run: TrainingRun) -> LoadedPolicy | dict[str, LoadedPolicy]:
    """Return the policy after an iteration's update, or of several each by its id."""
    name = f"the policy of iteration {state.iteration}"
    learned = Learned.of(name, run.policies(state), iteration=state.iteration, steps=state.steps)
    each = {key: LoadedPolicy(one, run.job) for key, one in learned.policies.items()}
    return each or LoadedPolicy(learned, run.job)
