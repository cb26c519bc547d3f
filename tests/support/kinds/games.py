"""Turn-based games, with PettingZoo's interface and no more."""

import numpy as np
from gymnasium import spaces


class TurnBased:
    metadata = {}  # noqa: RUF012
    possible_agents = ("player_0", "player_1")

    def agent_iter(self):
        raise NotImplementedError

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.rewards = dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}
        self.begin(np.random.default_rng(seed))

    def step(self, action):
        self.rewards = dict.fromkeys(self.rewards, 0)
        if not self.terminations[self.agent_selection]:
            return self.move(self.possible_agents.index(self.agent_selection), action)
        assert action is None
        self.agents.remove(self.agent_selection)
        return self.pass_to(self.next)

    def pass_to(self, number):
        """Those who are done go first."""
        self.next, done = number, [agent for agent in self.agents if self.terminations[agent]]
        self.agent_selection = done[0] if done else self.possible_agents[number]

    def end(self, *returns):
        self.rewards = dict(zip(self.possible_agents, returns, strict=True))
        self.terminations = dict.fromkeys(self.possible_agents, True)

    def close(self):
        pass


class Nim(TurnBased):
    """Take one to three of about ten stones. The last one wins, so leave a multiple of four."""

    def observation_space(self, agent):
        return spaces.Dict(stones=spaces.Discrete(12), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def begin(self, generator):
        self.stones = int(generator.integers(8, 12))

    def observe(self, agent):
        allowed = (np.arange(3) < self.stones) & (agent == self.agent_selection)
        return {"stones": self.stones, "action_mask": np.int8(allowed)}

    def move(self, number, action):
        assert action < self.stones
        self.stones -= action + 1
        if not self.stones:
            self.end(1 - 2 * number, 2 * number - 1)
        self.pass_to(1 - number)

    def render(self):
        return np.full((16, 16, 3), 20 * self.stones, np.uint8)


def perfect_nim(observation):
    return max(observation["stones"] % 4 - 1, 0)


def timid_nim(observation):
    return 0


class Workshop(TurnBased):
    """Agents with different spaces, whose turns come in no fixed order.

    The buyer moves once, at the start, and is paid as the game ends if it repeated what it saw.
    The smiths are paid on others' turns for holding a lever where their gauge stood. The second
    joins late, and leaves after three moves. The gauge is one array, which changes in place.
    """

    possible_agents = ("buyer", "smith_0", "smith_1")

    def __init__(self, length=9):
        self.length, self.gauge = length, np.zeros(1, np.float32)

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "buyer" else spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2, start=1) if agent == "buyer" else spaces.Box(-1, 1, (1,))

    def begin(self, generator):
        self.generator, self.wish, self.moves = generator, int(generator.integers(2)), []
        self.agents.remove("smith_1")
        self.owed, self.gauge[0] = {}, 0

    def observe(self, agent):
        return self.wish if agent == "buyer" else self.gauge

    def move(self, number, action):
        self.rewards, self.owed = self.rewards | self.owed, {}
        self.moves.append(number)
        if number:
            self.owed[self.possible_agents[number]] = -abs(float(action[0] - self.gauge[0]))
        else:
            self.bought = action - 1
        self.gauge[0] = self.generator.uniform(-0.5, 0.5)
        self.agents += ["smith_1"] * (len(self.moves) == 2)
        self.terminations["smith_1"] |= self.moves.count(2) == 3 and number != 2
        if len(self.moves) == self.length:
            owed = (self.rewards[a] + self.owed.get(a, 0) for a in self.possible_agents[1:])
            self.end(float(self.bought == self.wish), *owed)
        second = "smith_1" in self.agents and self.moves.count(2) < 3 and number != 2
        self.pass_to(1 + (second and self.generator.random() < 0.7))
        if self.next == number and len(self.moves) < self.length:  # Nobody moves in between.
            self.rewards, self.owed = self.rewards | self.owed, {}


class Secret:
    """A parallel game of two steps, whose return is a number that only `state` shows."""

    possible_agents = ("left", "right")

    def __init__(self, stateful=True):
        if stateful:
            self.state = lambda: np.array([self.secret])
        self.stateful = stateful

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        self.secret = np.random.default_rng(seed).uniform(-1, 1)
        return self._look(), {}

    def step(self, actions):
        self.steps += 1
        ended = dict.fromkeys(self.agents, self.steps == 2)
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return self._look(), {"left": self.secret * ended["left"], "right": 0}, ended, {}, {}

    def close(self):
        pass

    def _look(self):
        """Without a state, the agent that it is of no use to sees the number."""
        return {"left": np.zeros(1, "f"), "right": np.float32([self.secret * (not self.stateful)])}


class Rivals:
    """Three rounds between two teams, each won by the team whose actions sum to more."""

    def __init__(self, size=1, others=None):
        sizes = {"a": size, "b": others or size}
        self.possible_agents = [f"{team}{n}" for team in sizes for n in range(sizes[team])]

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        signs, self.steps = {agent: 1 - 2 * ("b" in agent) for agent in actions}, self.steps + 1
        lead = np.sign(sum(signs[agent] * action for agent, action in actions.items()))
        ended = dict.fromkeys(actions, self.steps == 3)
        self.agents = [agent for agent in actions if not ended[agent]]
        rewards = {agent: sign * lead for agent, sign in signs.items()}
        return dict.fromkeys(actions, self.steps), rewards, ended, {}, {}

    def close(self):
        pass


def open_spiel(game):
    """Shimmy loads a game anew by its short name, so its parameters go apart."""
    import pyspiel
    from shimmy import OpenSpielCompatibilityV0

    parameters = pyspiel.game_parameters_from_string(game)
    return OpenSpielCompatibilityV0(game_name=parameters.pop("name"), config=parameters)
