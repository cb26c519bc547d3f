"""Several controllers as one, each of which plays some of a game's agents."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from rlsys.agents.view import View
from rlsys.core.scenarios import Scenario
from rlsys.envs.actions import Actions
from rlsys.policies.controller import Decision, Masks
from rlsys.policies.policy import Policy
from rlsys.sampling.rollout import Rollout

#: The seat of a row whose episode has not begun, and in a decision of a row that did not act.
NOBODY = 0


class Seat:
    """A controller, with a row for each of its view's agents in every game."""

    def __init__(self, controller: Any, view: View, agents: int) -> None:
        """Args: `agents` is how many the game has."""
        self.controller, self.view, self._agents = controller, view, agents
        self._places = np.zeros(agents, int)
        self._places[list(view.agents)] = np.arange(len(view.agents))
        self.policy = controller if isinstance(controller, Policy) else None
        self.width, self.hidden_width, self.sample = 1, 0, np.zeros((1, 0))
        if self.policy:
            distribution = self.policy.distribution
            self.width, self.hidden_width = distribution.width, self.policy.network.hidden_width
            logits = np.zeros((1, self.width), np.float32)
            self.sample = distribution.sample(logits, np.full(logits.shape, 0.5))

    def rows(self, rows: np.ndarray) -> np.ndarray:
        """From rows of the games to the controller's."""
        return rows // self._agents * len(self.view.agents) + self._places[rows % self._agents]

    def samples(self, padded: np.ndarray) -> np.ndarray:
        own = padded[..., : self.sample.size].astype(self.sample.dtype)
        return own.reshape(padded.shape[:-1] + self.sample.shape[1:])

    def decision(self, outputs: np.ndarray, samples: np.ndarray) -> Decision:
        """Return the policy's own logits and samples, from those of a `Seating`."""
        logits = np.ascontiguousarray(outputs[:, 1 : 1 + self.width])
        return Decision(logits[:, :0], logits, self.samples(samples))


class Seating:
    """A controller for whole games, with all that lanes need of a `Policy`.

    A row of its outputs is the seat's number, from 1, and then a policy's logits, or else the
    action's log-probability. Its samples are those of policies, padded.

    Args:
        usual: For each agent, the position of its seat.
        recorded: The agents whose episodes a dataset holds, by policy.
    """

    def __init__(
        self,
        seats: Sequence[Seat],
        usual: Sequence[int],
        actions: Any,
        recorded: Sequence[View] = (),
    ) -> None:
        self.seats, self.usual, self._recorded = seats, usual, recorded
        self._actions, self.agents = Actions(actions), len(usual)
        self._outputs = 1 + max(seat.width for seat in seats)
        self._samples = max(prod(seat.sample.shape) for seat in seats)
        self.memory: dict[str, np.ndarray] = {}

    def begin(self, scenarios: Sequence[Scenario], horizon: int) -> None:
        self.prepare(len(scenarios), horizon)
        self.seek(np.arange(len(scenarios)), scenarios)

    def prepare(self, count: int, horizon: int) -> None:
        for seat in self.seats:
            seat.controller.prepare(count // self.agents * len(seat.view.agents), horizon)
        hidden = np.zeros((count, max(seat.hidden_width for seat in self.seats)), np.float32)
        self.memory = {"body": hidden, "seat": np.full(count, NOBODY)}

    def seek(self, rows: np.ndarray, scenarios: Sequence[Any], steps: int = 0) -> None:
        """An episode that has begun keeps its seat."""
        seats = self.memory["seat"]
        for row, scenario in zip(rows.tolist(), scenarios, strict=True):
            seats[row] = seats[row] or 1 + self.seat_for(scenario)
        for seat, at in self._by_seat(seats[rows]):
            seat.controller.seek(seat.rows(rows[at]), [scenarios[n] for n in at.tolist()], steps)

    def seat_for(self, scenario: Any) -> int:
        return self.usual[scenario.agent]

    def isolate(self, generators: set[str]) -> bool:
        functions = (seat.controller for seat in self.seats if hasattr(seat.controller, "isolate"))
        return sum(each.isolate(generators) for each in functions) > 0

    def sense(self, observations: np.ndarray, live: np.ndarray, *, new: bool = True) -> np.ndarray:
        return observations

    def decide(self, features: np.ndarray, live: np.ndarray, masks: Masks, _: None) -> Decision:
        return self.act(features, live, masks)

    def act(self, observations: np.ndarray, live: np.ndarray, masks: Masks = None) -> Decision:
        actions = np.zeros((len(live), *self._actions.shape), self._actions.dtype)
        outputs = np.zeros((len(live), self._outputs), np.float32)
        samples, hidden = np.zeros((len(live), self._samples)), self.memory["body"]
        outputs[:, 0] = seats = self.memory["seat"][live]
        for seat, at in self._by_seat(seats):
            view, rows = seat.view, seat.rows(live[at])
            if width := seat.hidden_width:
                seat.controller.memory["body"][rows] = hidden[live[at], :width]
            own_masks = None if masks is None else view.masks(masks[at])
            own = seat.controller.act(view.observations(observations[at]), rows, own_masks)
            if width:
                hidden[live[at], :width] = seat.controller.memory["body"][rows]
            view.put_actions(actions, at, own.actions)
            if seat.policy:
                outputs[at, 1 : 1 + seat.width] = own.outputs
                samples[at, : seat.sample.size] = own.samples.reshape(len(at), -1)
            else:  # The outputs are what shows an action that is not finite.
                finite = np.isfinite(own.actions).reshape(len(at), -1).all(axis=1)
                outputs[at, 1] = np.where(finite, seat.controller.log_probability(own), np.nan)
        return Decision(actions, outputs, samples)

    def log_probability(self, decision: Any) -> np.ndarray:
        found = decision.outputs[:, 1].astype(float)
        for seat, at in self._by_seat(decision.outputs[:, 0]):
            if seat.policy:
                own = seat.decision(decision.outputs[at], decision.samples[at])
                found[at] = seat.policy.log_probability(own)
        return found

    def recorded(self, played: Rollout) -> list[Rollout]:
        return [view.episodes(played) for view in self._recorded]

    def _by_seat(self, numbers: np.ndarray) -> Iterator[tuple[Seat, np.ndarray]]:
        for number in sorted({*numbers.tolist()} - {NOBODY}):
            yield self.seats[int(number) - 1], np.flatnonzero(numbers == number)
