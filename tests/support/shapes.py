"""Environments of any spaces, which raise at an action that they must never be given."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rlsys
from rlsys.commands.verify import verify
from rlsys.envs.batch import Restorable


class Shaped(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._look(), {}

    def step(self, action):
        assert action in self.action_space, action
        reward = float(np.tanh(spaces.flatten(self.action_space, action).astype(float)).mean())
        return self._look(), reward, bool(self.np_random.random() < 0.2), False, {}

    def _look(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Gates(gymnasium.Env):
    """Each step opens other gates. The last option pays most, and is often shut."""

    def __init__(self, told="info", actions="one", fault=None):
        self.told, self.fault = told, fault
        self.action_space, self.sizes = {
            "one": (spaces.Discrete(4, start=-1), [4]),
            "two": (spaces.MultiDiscrete([3, 4]), [3, 4]),
            "mixed": (spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3)), [3]),
        }[actions]
        self.observation_space = spaces.Box(0, 1, (2,))
        if told == "key":
            self.observation_space = spaces.Dict(
                seen=self.observation_space,
                action_mask=spaces.MultiBinary(sum(self.sizes)),
                order=spaces.Text(12),
            )
        if told == "method":
            self.action_masks = lambda: list(np.concatenate(self.open))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._look()

    def step(self, action):
        picked = np.ravel(action["b"] if isinstance(action, dict) else action)
        picked = picked - getattr(self.action_space, "start", 0)
        assert all(gates[one] for gates, one in zip(self.open, picked, strict=True)), "shut"
        self.steps += 1
        observation, info = self._look()
        return observation, float(picked.sum()), self.steps == 7, False, info

    def _look(self):
        self.open = [self.np_random.permutation(size) < size / 2 for size in self.sizes]
        if self.told == "late" and not self.steps:
            self.open = [np.ones(size, bool) for size in self.sizes]
        elif self.steps == 7 or (self.steps == 3 and self.fault == "shut"):
            self.open[-1][:] = False
        seen, mask = self.np_random.random(2, np.float32), np.concatenate(self.open).astype(np.int8)
        if self.told == "key":
            return {"seen": seen, "action_mask": mask, "order": f"gate{self.steps}"}, {}
        if self.told == "method" or (self.told == "late" and not self.steps):
            return seen, {}
        mask = mask[1:] if self.fault == "short" else mask
        return seen, {"action_mask": tuple(self.open) if self.told == "tuple" else mask}


class SavedGates(Gates, Restorable):
    def save(self):
        return self.steps, self.open, self.np_random.bit_generator.state

    def restore(self, saved):
        self.steps, self.open, self.np_random.bit_generator.state = saved


def first_open(observation, mask=None):
    return -1 + (0 if mask is None else int(np.argmax(mask)))


def always_zero(observation):
    return 0


class Orders(gymnasium.Env):
    """The right action follows from a word and from a small code in an image."""

    observation_space = spaces.Dict(
        grid=spaces.Box(0, 255, (3, 3, 1), np.uint8), order=spaces.Text(20)
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = int(self.np_random.integers(4))
        grid = np.full((3, 3, 1), 1 + self.right // 2, np.uint8)
        self.seen = {"grid": grid, "order": ["go left", "go right"][self.right % 2]}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.right), True, False, {}


class Paid(gymnasium.RewardWrapper):
    def __init__(self, env, factor, api_key=None):
        super().__init__(env)
        assert api_key in (None, "open sesame"), f"{api_key} is refused"
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def tiny(algorithm, **more):
    """Settings for iterations of a few steps."""
    if algorithm == "ppo":
        rollout = {"lanes": 4, "segment": 5, "shard_size": 2}
        tables = {"algorithm": {"name": "ppo", "epochs": 2}}
    else:
        rollout = {"episodes": 4, "shard_size": 2}
        tables = {"algorithm": {"name": algorithm}}
    return {
        "steps": 40,
        "runtime.checkpoint_every_s": 0,
        "rollout": rollout,
        "policy": {"hidden": [8]},
        **tables,
        **more,
    }


def job_for(algorithm):
    return "own-algorithm" if ":" in algorithm else "cartpole"


def play_again(env, policy, episode):
    """Return the actions of a loaded policy in the environment itself, and check the rewards."""
    policy.reset()
    (observation, _), actions = env.reset(seed=episode.seed), []
    for t, paid in enumerate(episode.rewards):
        mask = None if episode.action_masks is None else episode.action_masks[t]
        actions.append(policy(observation, mask=mask))
        observation, reward, *_ = env.step(actions[-1])
        assert abs(reward - paid) < 1e-5
    return actions


def replays(folder):
    found = verify(folder, workers=0)
    return found["ok"] and not found["notes"] and found["files"]


def resumes_alike(job, settings, folder):
    """Train whole and in two halves, and return the first run."""
    whole = rlsys.train(job, settings, workers=0, out=folder / "whole")
    rlsys.train(job, {**settings, "steps": 1}, workers=0, out=folder / "halves")
    resumed = rlsys.train(job, settings, workers=0, out=folder / "halves", resume=True)
    assert whole.iterations > 1
    assert (whole.digest, whole.warnings, resumed.warnings) == (resumed.digest, [], [])
    return whole.run


class Counter(gymnasium.Env):
    """Shows its episode's name and step, so that a row that spans two episodes is plain to see."""

    observation_space = spaces.Dict(name=spaces.Box(0, 1, (1,)), step=spaces.Box(0, 9, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.steps = self.np_random.random(1, np.float32), 0
        return self._look()

    def step(self, action):
        self.steps += 1
        seen, info = self._look()
        return seen, 1.0, bool(action and self.steps > 1), self.steps == 4, info

    def _look(self):
        return {"name": self.name, "step": np.float32([self.steps])}, {"steps": self.steps}


def counting_vector(num_envs, mode="NextStep"):
    return gymnasium.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)


def three_counters():
    return counting_vector(3)


gymnasium.register("Counting-v0", vector_entry_point="shapes:counting_vector")


class Relay:
    """A parallel game. Agent k leaves after about 2k + 2 steps, and is paid for its own action."""

    possible_agents = (0, 1, 2)

    def __init__(self, odd=None):
        self.odd = odd

    def observation_space(self, agent):
        return spaces.Dict(action_mask=spaces.MultiBinary(3), who=spaces.Discrete(3))

    def action_space(self, agent):
        return spaces.Discrete(3 + (agent if self.odd == "spaces" else 0))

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
        return self._look(actions), rewards, ended, {1: left.get(1)}, {}

    def close(self):
        pass

    def _look(self, agents):
        def mask(agent):
            return np.int8(np.arange(3) != (agent + 1) % 3) * (agent in self.agents)

        return {agent: {"action_mask": mask(agent), "who": agent} for agent in agents}
