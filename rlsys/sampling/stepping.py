"""One step of a batch, timed, with an eye on values that are not finite."""

from collections.abc import Sequence
from math import isfinite
from time import perf_counter

import numpy as np

from rlsys.core.scenarios import Scenario
from rlsys.envs.batch import BatchEnv, Step
from rlsys.envs.observations import float_fields
from rlsys.policies.controller import Decision


class Raised(str):
    """The fault of an episode that `env.drop_errors` drops, whatever `rollout.non_finite` says."""


class Stepper:
    def __init__(self, env: BatchEnv) -> None:
        self._env = env
        self._started, self._simulating = perf_counter(), 0.0
        #: What was not finite, or was raised, by row. Such an episode ends with its next step.
        self.faults: dict[int, str] = {}

    def restart(self, rows: np.ndarray, scenarios: Sequence[Scenario]) -> np.ndarray:
        before = perf_counter()
        observations = self._env.restart(rows, [scenario.reset_seed for scenario in scenarios])
        self._simulating += perf_counter() - before
        self._note(rows, "non-finite observation", observations)
        return observations

    def step(self, decision: Decision, live: np.ndarray) -> tuple[Step, np.ndarray]:
        """Also return which episodes have ended, for whatever reason."""
        actions, outputs, _ = decision
        if self._note(live, "non-finite action", actions if outputs is None else outputs):
            actions = np.nan_to_num(actions, posinf=0, neginf=0)  # No simulator must see these.
        before = perf_counter()
        step = self._env.step(actions, live)
        self._simulating += perf_counter() - before
        ended = step.terminated
        if "truncated" in step.info:
            ended = ended | step.info.pop("truncated")
        if "raised" in step.info:
            for row, name in zip(live.tolist(), step.info.pop("raised"), strict=True):
                if name:
                    self.faults.setdefault(row, Raised(name))
        if "diverged" in step.info:
            for row in live[step.info.pop("diverged")].tolist():
                self.faults.setdefault(row, "diverged MuJoCo state")
        self._note(live, "non-finite observation", step.observations)
        self._note(live, "non-finite reward", step.rewards)
        return step, ended | np.isin(live, list(self.faults)) if self.faults else ended

    def seconds(self) -> dict[str, float]:
        elapsed = perf_counter() - self._started
        return {"simulator": self._simulating, "policy": elapsed - self._simulating}

    def _note(self, live: np.ndarray, what: str, values: np.ndarray) -> bool:
        """Record the episodes whose row of `values` is not finite, and say if there are any."""
        if values.dtype.kind != "f":
            fields = float_fields(values) if values.dtype.names else ()
            return sum(self._note(live, what, field) for field in fields) > 0 if fields else False
        flat = values.reshape(-1)
        if isfinite(np.vdot(flat, flat)):  # One quick call, which is all that a healthy step pays.
            return False
        rows = live[~np.isfinite(values).reshape(len(live), -1).all(axis=1)].tolist()
        for row in rows:
            self.faults.setdefault(row, what)
        return bool(rows)
