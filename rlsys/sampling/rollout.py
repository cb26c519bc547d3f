"""The step loop: one controller plays one batch of scenarios to the end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from rlsys.core.division import divided
from rlsys.core.global_rngs import with_seeded_globals
from rlsys.core.reduction import combine
from rlsys.core.scenarios import Retraced, Scenario
from rlsys.core.statistics import discounted_sums
from rlsys.envs.batch import LAST_RESORT, BatchEnv
from rlsys.envs.infos import stack
from rlsys.policies.controller import Controller, Decision, Masks, spread
from rlsys.sampling.agents import AgentScenario, anyone, per_agent
from rlsys.sampling.stepping import Raised, Stepper
from rlsys.sampling.witness import MOST_STEPS, Witness

#: From the observations of some episodes, and their rows, to what a rollout holds of them.
Pack = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
    #: What was not finite or was raised, for each episode that ended for that reason.
    faults: dict[int, str]
    seconds: dict[str, float] = field(compare=False)
    #: From the job's `Guide`, or zeros: what to add to the rewards, and a second advantage.
    bonus: np.ndarray
    credit: np.ndarray
    #: [steps, flags], true for what could be chosen on each step. None if there were no masks.
    action_masks: np.ndarray | None = None
    #: Of a game: [steps], whether the agent moved on each, and did not wait. None if all moved.
    moved: np.ndarray | None = None

    @classmethod
    def join(cls, parts: Sequence["Rollout"]) -> "Rollout":
        """Put the episodes of several rollouts side by side."""
        if len(parts) == 1:
            return parts[0]
        longest = max(len(part.mask) for part in parts)
        mask = np.hstack([np.pad(p.mask, ((0, longest - len(p.mask)), (0, 0))) for p in parts])
        steps = np.argsort(np.concatenate([p.mask.nonzero()[0] for p in parts]), kind="stable")
        seen = np.argsort(np.concatenate([p.observed.nonzero()[0] for p in parts]), kind="stable")
        observations = np.concatenate([part.observations for part in parts])
        starts = np.cumsum([0, *(len(part.scenarios) for part in parts)]).tolist()
        infos = joined_infos([part.info for part in parts], [part.rewards for part in parts])

        def packed(arrays: Sequence[Any]) -> Any:
            return None if arrays[0] is None else np.concatenate(arrays)[steps]

        return cls(
            [scenario for part in parts for scenario in part.scenarios],
            mask,
            observations[seen] if len(observations) else observations,
            Decision(*map(packed, zip(*(part.decision for part in parts), strict=True))),
            packed([part.rewards for part in parts]),
            {key: values[steps] for key, values in infos.items()},
            np.concatenate([part.terminated for part in parts]),
            {
                at + row: p.faults[row]
                for at, p in zip(starts, parts, strict=False)
                for row in p.faults
            },
            combine([part.seconds for part in parts]),
            packed([part.bonus for part in parts]),
            packed([part.credit for part in parts]),
            packed([_join_masks([p.action_masks for p in parts], [p.rewards for p in parts])]),
            packed([_join_masks([p.moved for p in parts], [p.rewards for p in parts])]),
        )

    @property
    def agents(self) -> int:
        """How many episodes were played in each scenario, one by each agent."""
        last = self.scenarios[-1] if self.scenarios else None
        return last.agents if isinstance(last, AgentScenario) else 1

    @property
    def moves(self) -> np.ndarray:
        """Each episode's steps, less those on which its agent waited."""
        return self.lengths if self.moved is None else self.totals(self.moved).astype(int)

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

    @property
    def cut(self) -> int:
        """How many episodes met the limit that an environment without one is given."""
        return int(((self.lengths == LAST_RESORT) & ~self.terminated).sum())

    @property
    def errors(self) -> int:
        """How many episodes were ended by an exception."""
        return sum(isinstance(fault, Raised) for fault in self.faults.values())

    def simulator_s(self) -> float:
        return self.seconds["simulator"]

    def totals(self, packed: np.ndarray) -> np.ndarray:
        """Sum packed steps by episode, in an order that doesn't depend on the rest of the batch."""
        return np.bincount(self.mask.nonzero()[1], packed, self.mask.shape[1])

    def padded(self, packed: np.ndarray) -> np.ndarray:
        """Spread packed steps over [T, B, ...], with zeros after each episode's end."""
        padded = np.zeros(self.mask.shape + packed.shape[1:], packed.dtype)
        padded[self.mask] = packed
        return padded

    def to_go(self, packed: np.ndarray, discount: float) -> np.ndarray:
        """Return each step's discounted sum, from there to its episode's end."""
        return discounted_sums(self.padded(packed), discount)[self.mask]

    def language_inputs(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The padded actions, events and mask by which a language reward judges the episodes."""
        actions = self.decision.actions if self.decision.samples is None else self.decision.samples
        events = self.padded(self.info["events"]) if "events" in self.info else None
        return self.padded(actions), events, self.mask

    def witness(self, horizon: int) -> Witness | None:
        """Return the beginning of the first episode, unless other agents took part in it."""
        if self.agents > 1:
            return None
        running = self.mask[: min(self.lengths[0], MOST_STEPS)].sum(axis=1)
        steps, seen = running.cumsum() - running, None
        if len(self.observations):
            seen = self.observations[len(self.scenarios) + steps[-1]].tobytes()
        total, seed = self.rewards[steps].cumsum()[-1], self.scenarios[0].reset_seed
        return Witness(seed, horizon, self.decision.actions[steps], total, seen)

    def first_fault(self) -> str | None:
        """Describe the first value that was not finite."""
        rows = [row for row, fault in self.faults.items() if not isinstance(fault, Raised)]
        if not rows:
            return None
        row = min(rows)
        where = f"step {self.lengths[row]} of scenario {self.scenarios[row].index}"
        return f"{self.faults[row]} at {where}"

    def without_faults(self) -> Self:
        if not self.faults:
            return self
        keep = np.ones(len(self.scenarios), bool)
        keep[list(self.faults)] = False
        return self.only(~anyone(~keep, self.agents))

    def only(self, keep: np.ndarray) -> Self:
        """Return the flagged episodes, none of which may have a fault."""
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
            self.bonus[steps],
            self.credit[steps],
            *(each if each is None else each[steps] for each in (self.action_masks, self.moved)),
        )

    def own_steps(self) -> "Rollout":
        """Leave out faults, and join each move of an agent to the steps on which it then waited.

        An agent that never moved has no episode.
        """
        if (kept := self.without_faults()).moved is None or kept.moved.all():
            return replace(kept, moved=None) if kept.moved is not None else kept
        kept = kept.only(kept.moves > 0)
        count, lengths, moves = len(kept.scenarios), kept.lengths, kept.moves
        places = kept.padded(np.arange(len(kept.rewards)))
        episodes, starts = kept.padded(np.asarray(kept.moved)).T.nonzero()
        number = np.arange(len(starts)) - (moves.cumsum() - moves)[episodes]
        stops = np.where(number == moves[episodes] - 1, lengths[episodes], np.roll(starts, -1))
        # What an agent got before its first move is paid with that.
        since = (lengths.cumsum() - lengths)[episodes] + starts * (number > 0)
        rewards = np.add.reduceat(kept.rewards[places.T[kept.mask.T]], since)
        order = np.lexsort((episodes, number))
        first, last = places[starts, episodes][order], places[stops - 1, episodes][order]
        seen = np.concatenate([np.flatnonzero(kept.acted_on)[first[:count]], count + last])
        decision: Any = (each if each is None else each[first] for each in kept.decision)
        return replace(
            kept,
            mask=np.arange(moves.max())[:, None] < moves,
            observations=kept.observations[seen] if len(kept.observations) else kept.observations,
            decision=Decision(*decision),
            rewards=rewards[order],
            info={key: values[last] for key, values in kept.info.items()},
            bonus=kept.bonus[first],
            credit=kept.credit[first],
            action_masks=None if kept.action_masks is None else kept.action_masks[first],
            moved=None,
        )

    def packed_by(self, pack: Pack) -> Self:
        """Return what `play_some` would have, had it been given `pack`."""
        steps = np.split(self.observations, self.observed.sum(axis=1).cumsum()[:-1])
        packed = map(pack, steps, map(np.flatnonzero, self.observed))
        return replace(self, observations=np.concatenate(list(packed)))


def roll_out(
    env: BatchEnv,
    controller: Controller,
    scenarios: Sequence[Scenario],
    horizon: int,
    **options: Any,
) -> Rollout:
    """Play every scenario until it ends, here or divided among workers. See `play_some`."""
    play = partial(play_some, env, controller, scenarios, horizon, **options)
    return Rollout.join(divided(len(scenarios), play, Rollout.simulator_s, env.divisible))


def play_some(
    env: BatchEnv,
    controller: Controller,
    scenarios: Sequence[Scenario],
    horizon: int,
    chosen: range,
    *,
    detail: bool = False,
    keep_observations: bool = True,
    pack: Pack | None = None,
    watch: Callable[[int, np.ndarray], None] | None = None,
) -> Rollout:
    """Play the chosen scenarios. The controller has a row for every scenario, even so.

    Args:
        detail: Whether to gather all of the environment's `info`.
        watch: Called with the steps so far, and the episodes that have just been reset or stepped.
    """
    scenarios = per_agent(scenarios, env.agents)
    offset, rows = chosen.start * env.agents, len(chosen) * env.agents

    def play() -> Rollout:
        env.prepare(rows, horizon, detail)
        controller.begin(scenarios, horizon)
        return Rollout.join([play_turn(turn) for turn in env.turns(rows)])

    def play_turn(live: np.ndarray) -> Rollout:
        first, count, stepper = int(live[0]), len(live), Stepper(env)
        own, acting = scenarios[offset + first :][:count], live + offset
        observations = stepper.restart(live, own)
        lengths, terminated = np.full(count, horizon), np.zeros(count, bool)
        seen = [pack(observations, live) if pack else observations]
        seen = seen if keep_observations else [observations[:0]]
        decisions, rewards, infos, masks, moved = [], [], [], [], []
        limits = np.array([len(each.actions) for each in own if isinstance(each, Retraced)])
        if watch:
            watch(0, live)
        for t in range(1, horizon + 1):
            masks.append(env.masks(live))
            moved.append(None if env.agents == 1 or (due := env.due(live)).all() else due)
            if moved[-1] is None:
                decision = controller.act(observations, acting, masks[-1])
            else:
                flags = None if masks[-1] is None else masks[-1][due]
                decision = spread(controller.act(observations[due], acting[due], flags), due)
            step, ended = stepper.step(decision, live)
            if len(limits):
                ended = ended | (limits[live - first] == t)
            if watch:
                watch(t, live)
            observations = step.observations
            if keep_observations:
                seen.append(pack(observations, live) if pack else observations)
            decisions.append(decision)
            rewards.append(step.rewards)
            infos.append(step.info)
            if np.count_nonzero(ended):
                lengths[live[ended] - first] = t
                terminated[live[step.terminated] - first] = True
                live, acting, observations = live[~ended], acting[~ended], observations[~ended]
                if not len(live):
                    break
        joined = [None if p[0] is None else np.concatenate(p) for p in zip(*decisions, strict=True)]
        return Rollout(
            own,
            np.arange(len(rewards))[:, None] < lengths,
            np.concatenate(seen),
            Decision(*joined),  # type: ignore[arg-type]
            np.concatenate(rewards, dtype=float),
            joined_infos(infos, rewards),
            terminated,
            {
                row - row % env.agents + agent - first: fault
                for row, fault in stepper.faults.items()
                for agent in range(env.agents)
            },
            stepper.seconds(),
            np.zeros(lengths.sum()),
            np.zeros(lengths.sum()),
            _join_masks(masks, rewards),
            _join_masks(moved, rewards),
        )

    return with_seeded_globals(scenarios[0].reset_seed, play, partial(isolate, env, controller))


def isolate(env: BatchEnv, controller: Any, generators: set[str]) -> bool:
    """As `BatchEnv.isolate`, and for a controller that runs a user's function too."""
    return env.isolate(generators) | getattr(controller, "isolate", lambda _: False)(generators)


def _join_masks(masks: list[Masks], rewards: list[np.ndarray]) -> Masks:
    if (row := next((mask.shape[1:] for mask in masks if mask is not None), None)) is None:
        return None
    pairs = zip(masks, rewards, strict=True)
    return np.concatenate([np.ones((len(r), *row), bool) if m is None else m for m, r in pairs])


def joined_infos(
    infos: list[dict[str, np.ndarray]], rewards: list[np.ndarray]
) -> dict[str, np.ndarray]:
    """Pack each entry of `info`. It is zero or empty on the steps that left it out."""
    joined: dict[str, np.ndarray] = {}
    for key in sorted({key for info in infos for key in info}):
        parts = [info.get(key) for info in infos]
        if len({None if p is None else (p.shape[1:], p.dtype == object) for p in parts}) == 1:
            joined[key] = np.concatenate(parts)  # type: ignore[arg-type]
        else:
            pairs = zip(parts, rewards, strict=True)
            joined[key] = stack(
                [v for p, r in pairs for v in ([None] * len(r) if p is None else p)]
            )
    return joined
