"""Several agents."""

import numpy as np
from gymnasium import spaces


class Relay:
    """A parallel game. Agent k leaves after about 2k + 2 steps, and is paid for its own action."""

    possible_agents = (0, 1, 2)

    def __init__(self, odd=None):
        self.odd = odd

    def observation_space(self, agent):
        return spaces.Dict(action_mask=spaces.MultiBinary(3), who=spaces.Discrete(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents[self.odd == "late" :]), 0
        self.extra = seed % 2
        return self._look(self.agents), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(action != (agent + 1) % 3 for agent, action in actions.items())
        self.steps += 1
        left = {agent: self.steps == 2 * agent + 2 + self.extra for agent in actions}
        self.agents = [agent for agent in actions if not left[agent]]
        rewards = {agent: float(action == agent) for agent, action in actions.items()}
        if self.odd == "nan" and self.extra and self.steps == 4:
            rewards[1] = np.nan
        ended = {agent: left[agent] and agent != 1 for agent in actions}
        joining = [0] * (self.steps == {"late": 1, "back": 4}.get(self.odd))
        self.agents = joining + self.agents
        return self._look([*joining, *actions]), rewards, ended, {1: left.get(1)}, {}

    def close(self):
        pass

    def _look(self, agents):
        def mask(agent):
            return np.int8(np.arange(3) != (agent + 1) % 3) * (agent in self.agents)

        return {agent: {"action_mask": mask(agent), "who": agent} for agent in agents}
