"""Which policy plays each agent of a game, and which policies are fixed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from rlsys.core.errors import InputError, suggest
from rlsys.envs.game_layout import GameLayout
from rlsys.job.agents import AgentsConfig

#: Agents are known by their positions among the game's `possible_agents`.
Agents = tuple[int, ...]


@dataclass(frozen=True)
class Roster:
    names: tuple[str, ...]
    #: The id of each agent's policy.
    policies: tuple[str, ...]
    #: By policy id: `random`, `module:function`, or a run.
    fixed: Mapping[str, str]

    @classmethod
    def of(cls, config: AgentsConfig, layout: GameLayout) -> Self:
        names, ids = layout.names, _default_ids(layout, config.share)
        # A whole name goes before a pattern.
        for pattern in sorted(config.policies, key=lambda each: each in names):
            for agent in matching(pattern, names, "agents.policies"):
                ids[agent] = config.policies[pattern]
        fixed = {key: source for key, source in config.fixed.items() if key in ids}
        for pattern in (key for key in config.fixed if key not in fixed):
            for agent in matching(pattern, names, "agents.fixed", ids):
                others = ids[:agent] + ids[agent + 1 :]
                ids[agent] = _unused(_as_id(names[agent]), others)
                fixed[ids[agent]] = config.fixed[pattern]
        roster = cls(tuple(names), tuple(ids), {k: v for k, v in fixed.items() if k in ids})
        for policy in dict.fromkeys(ids):
            first, *rest = roster.agents_of(policy)
            if odd := [names[each] for each in rest if layout.kinds[each] != layout.kinds[first]]:
                raise InputError(
                    f"{names[first]} and {odd[0]} have different spaces, so they cannot share the "
                    f"policy {policy!r}. Give them two ids in agents.policies."
                )
        if not roster.learned:
            raise InputError(
                "agents.fixed leaves no agent to learn or to play. Remove one from it."
            )
        return roster

    @property
    def learned(self) -> list[str]:
        return [policy for policy in dict.fromkeys(self.policies) if policy not in self.fixed]

    @property
    def free(self) -> Agents:
        """The agents that are not fixed."""
        return tuple(n for n, policy in enumerate(self.policies) if policy not in self.fixed)

    def agents_of(self, policy: str) -> Agents:
        return tuple(number for number, own in enumerate(self.policies) if own == policy)

    def policy_of(self, agent: str) -> str:
        """Return the learned policy that has this id, or that plays the agent of this name."""
        known = {self.names[n]: self.policies[n] for n in self.free} | {p: p for p in self.learned}
        if agent not in known:
            raise InputError(
                f"No learning agent or policy is called {agent!r}. {suggest(agent, known)}"
            )
        return known[agent]


def matching(pattern: str, names: list[str], key: str, others: Iterable[str] = ()) -> Agents:
    found = (n for n, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern))
    if not (agents := tuple(found)):
        known = dict.fromkeys([*names, *others])
        raise InputError(f"{key} names {pattern!r}, which is no agent. {suggest(pattern, known)}")
    return agents


def _default_ids(layout: GameLayout, share: bool) -> list[str]:
    """Agents of one kind get the stem that their names have in common, as `player`."""
    groups = layout.kinds if share else range(len(layout.names))
    ids: dict[int, str] = {}
    for group in dict.fromkeys(groups):
        names = [_as_id(n) for n, own in zip(layout.names, groups, strict=True) if own == group]
        stems = {re.sub(r"[_-]?\d+$", "", name) for name in names} if share else {names[0]}
        stem = (stems.pop() if len(stems) == 1 else "") or "shared"
        ids[group] = _unused(names[0] if stem in ids.values() else stem, ids.values())
    return [ids[group] for group in groups]


def _as_id(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _unused(policy: str, taken: Iterable[str]) -> str:
    while policy in taken:
        policy += "_"
    return policy
