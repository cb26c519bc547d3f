"""In a game, each agent plays an episode of its own in the same scenario."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlsys.core.scenarios import Scenario, Stream, stream


@dataclass(frozen=True)
class AgentScenario(Scenario):
    agent: int
    #: How many the game has.
    agents: int

    def policy_stream(self) -> np.random.Generator:
        return stream(self.seed, Stream.POLICY, self.purpose, self.index, self.agent)


def per_agent(scenarios: Sequence[Scenario], agents: int) -> Sequence[Scenario]:
    """Return a scenario for each row of the games."""
    if agents == 1:
        return scenarios
    return [
        AgentScenario(s.seed, s.purpose, s.index, agent, agents)
        for s in scenarios
        for agent in range(agents)
    ]


def anyone(flags: np.ndarray, agents: int) -> np.ndarray:
    """Say for each row whether any row of its game has the flag."""
    return flags.reshape(-1, agents).any(axis=1).repeat(agents)


def agents_of(scenarios: Sequence[Scenario]) -> np.ndarray:
    return np.array([each.agent if isinstance(each, AgentScenario) else 0 for each in scenarios])
