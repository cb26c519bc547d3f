"""The step loop: one controller plays one batch of scenarios to the end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite
from time import perf_counter
from typing import Self

import numpy as np

from rlsys.core.scenarios import Scenario
from rlsys.envs.batch import BatchEnv, Step
from rlsys.policies.controller import Controller, Decision


@dataclass(frozen=True)
class Rollout:
    """Whole episodes. Per-step arrays are packed in the order of `mask`'s true entries."""

    scenarios: Sequence[Scenario]
    #: [T, B], true on the steps that were taken.
    mask: np.ndarray
    #: The first observations, then the one after each step. Empty if they were not kept.
    observations: np.ndarray
    decision: Decision
    rewards: np.ndarray
    info: dict[str, np.ndarray]
    #: [B], whether the task ended, as opposed to being cut short.
    terminated: np.ndarray
    #: What was not finite, for each episode that ended for that reason.
    faults: dict[int, str]
    seconds: dict[str, float]

    @property
    def lengths(self) -> np.ndarray:
        return self.mask.sum(axis=0)

    @property
    def observed(self) -> np.ndarray:
        """The [T + 1, B] mask by which `observations` is packed."""
        return np.vstack([np.ones_like(self.mask[:1]), self.mask])

    @property
    def acted_on(self) -> np.ndarray:
        """Which of the packed observations were followed by a step."""
        return np.vstack([self.mask, np.zeros_like(self.mask[:1])])[self.observed]

    @property
    def returns(self) -> np.ndarray:
        return self.totals(self.rewards)

    @property
    def successes(self) -> np.ndarray | None:
        """Whether each episode's last step said `is_success`, if the environment ever says."""
        if "is_success" not in self.info:
            return None
        said = self.padded(self.info["is_success"])
        return said[self.lengths - 1, np.arange(said.shape[1])].astype(bool)

    def totals(self, packed: np.ndarray) -> np.ndarray:
        """Sum packed steps by episode, in an order that doesn't depend on the rest of the batch."""
        return np.bincount(self.mask.nonzero()[1], packed, self.mask.shape[1])

    def padded(self, packed: np.ndarray) -> np.ndarray:
        """Spread packed steps over [T, B, ...], with zeros after each episode's end."""
        padded = np.zeros(self.mask.shape + packed.shape[1:], packed.dtype)
        padded[self.mask] = packed
        return padded

    def language_inputs(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The padded actions, events and mask by which a language reward judges the episodes."""
        actions = self.decision.actions if self.decision.samples is None else self.decision.samples
        events = self.padded(self.info["events"]) if "events" in self.info else None
        return self.padded(actions), events, self.mask

    def first_fault(self) -> str | None:
        if not self.faults:
            return None
        row = min(self.faults)
        where = f"step {self.lengths[row]} of scenario {self.scenarios[row].index}"
        return f"{self.faults[row]} at {where}"

    def without_faults(self) -> Self:
        if not self.faults:
            return self
        keep = np.ones(len(self.scenarios), bool)
        keep[list(self.faults)] = False
        steps = keep[self.mask.nonzero()[1]]
        actions, outputs, samples = self.decision
        return type(self)(
            [scenario for scenario, kept in zip(self.scenarios, keep, strict=True) if kept],
            self.mask[:, keep],
            self.observations[np.concatenate([keep, steps])[: len(self.observations)]],
            Decision(actions[steps], *(a if a is None else a[steps] for a in (outputs, samples))),
            self.rewards[steps],
            {key: values[steps] for key, values in self.info.items()},
            self.terminated[keep],
            {},
            self.seconds,
        )


def roll_out(
    env: BatchEnv,
    controller: Controller,
    scenarios: Sequence[Scenario],
    horizon: int,
    *,
    detail: bool = False,
    keep_observations: bool = True,
    watch: Callable[[np.ndarray], None] | None = None,
) -> Rollout:
    """Play every scenario until it ends. Finished episodes leave the batch.

    Args:
        detail: Whether to gather all of the environment's numeric `info`.
        watch: Called with the episodes that have just been reset or stepped.
    """
    started = perf_counter()
    observations = env.reset(
        [scenario.reset_seed for scenario in scenarios], horizon, detail=detail
    )
    simulating = perf_counter() - started
    controller.begin(scenarios, horizon)
    count = len(scenarios)
    live = np.arange(count)
    lengths, terminated = np.full(count, horizon), np.zeros(count, bool)
    faults: dict[int, str] = {}
    seen = [observations if keep_observations else observations[:0]]
    decisions, rewards, infos = [], [], []
    broken = _note(faults, live, "non-finite observation", observations)
    if watch:
        watch(live)

    for t in range(horizon):
        decision = controller.act(observations, live)
        actions = decision.actions
        chosen = actions if decision.outputs is None else decision.outputs
        if _note(faults, live, "non-finite action", chosen):
            # A simulator must not be handed these, and the episode ends with this step anyway.
            broken, actions = True, np.nan_to_num(actions, posinf=0, neginf=0)
        before = perf_counter()
        step = env.step(actions, live)
        simulating += perf_counter() - before
        if watch:
            watch(live)
        observations = step.observations
        ended = step.terminated
        if "truncated" in step.info:
            ended = ended | step.info.pop("truncated")
        if _note_step(faults, live, step) or broken:
            broken, ended = False, ended | np.isin(live, list(faults))
        if keep_observations:
            seen.append(observations)
        decisions.append(decision)
        rewards.append(step.rewards)
        infos.append(step.info)
        if np.count_nonzero(ended):
            lengths[live[ended]] = t + 1
            terminated[live[step.terminated]] = True
            live, observations = live[~ended], observations[~ended]
            if not len(live):
                break

    joined = [None if p[0] is None else np.concatenate(p) for p in zip(*decisions, strict=True)]
    return Rollout(
        scenarios,
        np.arange(len(rewards))[:, None] < lengths,
        np.concatenate(seen),
        Decision(*joined),  # type: ignore[arg-type]
        np.concatenate(rewards, dtype=float),
        _join(infos, rewards),
        terminated,
        faults,
        {"simulator": simulating, "policy": perf_counter() - started - simulating},
    )


def _note_step(faults: dict[int, str], live: np.ndarray, step: Step) -> bool:
    diverged = step.info.pop("diverged", None)
    found = diverged is not None and bool(np.count_nonzero(diverged))
    if found:
        for row in live[diverged].tolist():
            faults.setdefault(row, "diverged MuJoCo state")
    found |= _note(faults, live, "non-finite observation", step.observations)
    return _note(faults, live, "non-finite reward", step.rewards) or found


def _note(faults: dict[int, str], live: np.ndarray, what: str, values: np.ndarray) -> bool:
    """Record the episodes whose row of `values` is not finite, and say whether there are any."""
    if values.dtype.kind != "f":
        return False
    flat = values.reshape(-1)
    if isfinite(np.vdot(flat, flat)):  # One quick call, which is all that a healthy step pays.
        return False
    rows = live[~np.isfinite(values).reshape(len(live), -1).all(axis=1)].tolist()
    for row in rows:
        faults.setdefault(row, what)
    return bool(rows)


def _join(infos: list[dict[str, np.ndarray]], rewards: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Pack each entry of `info`. It is zero on the steps that left it out."""
    examples = {key: values for info in infos for key, values in info.items()}
    return {
        key: np.concatenate(
            [
                info[key] if key in info else np.zeros((len(rows), *like.shape[1:]), like.dtype)
                for info, rows in zip(infos, rewards, strict=True)
            ]
        )
        for key, like in sorted(examples.items())
    }
