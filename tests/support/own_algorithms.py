"""Algorithms as users write them, with their mistakes."""

import numpy as np
from pydantic import Field

import rlsys
from rlsys import Parameters

random = np.random


class Evolution(rlsys.Algorithm):
    """Mirrored evolution strategies: noise from NumPy's global generator, and a sum by the tree."""

    class Config(rlsys.AlgorithmConfig):
        spread: float = Field(default=0.5, gt=0)

    samples = False

    def iterate(self, state, on):
        total = on.reduce(on.map(self.compare, state["policy"], self.shards(on.iteration)))
        return on.learn(self.update, state, total)

    def compare(self, parameters, shard):
        weights, moments = parameters
        noise = self.config.spread * random.standard_normal(len(weights))
        up, down = (self.play(Parameters(weights + n, moments), shard) for n in (noise, -noise))
        return {"step": np.sign(up.returns.sum() - down.returns.sum()) * noise, "pairs": 1}

    def update(self, state, total):
        state["policy"].weights[:] += total["step"] / total["pairs"]
        return state, {"pairs": total["pairs"]}

    def summary(self, state, on, unseen):
        return {"final": on.evaluate(state["policy"], unseen, None).returns.mean()}


class HillClimb(rlsys.Algorithm):
    """Several rounds on the driver alone, which changes its state and its items in place."""

    def first_state(self, parameters):
        return {"policy": parameters, "accepted": [], "tried": {0: 0}}

    def iterate(self, state, on):
        policy, shard = state["policy"], self.shards(on.iteration)[0]
        rounds, trials = [], np.tile(policy.weights, (3, 1))
        for _ in range(2):
            trials[1:] += random.standard_normal(trials[1:].shape)
            rounds.append((on.map(self.total, (policy, shard), trials), trials.copy()))
        scores = np.concatenate([on.gather(results) for results, _ in rounds])
        policy.weights[:] = np.concatenate([tried for _, tried in rounds])[scores.argmax()]
        state["accepted"].append(scores.argmax())
        state["tried"][0] += len(scores)
        return state, {"tried": state["tried"][0]}

    def total(self, shared, weights):
        policy, shard = shared
        policy.weights[:] = weights
        return self.play(policy, shard).returns.sum()


class Critic(rlsys.Algorithm):
    """A torch network of its own with dropout, random minibatches, and an optimiser with memory."""

    def iterate(self, state, on):
        rollouts = on.map(self.play, state["policy"], self.shards(on.iteration))
        return on.learn(self.update, state, rollouts)

    def update(self, state, rollouts):
        import torch
        from torch import nn

        rollout = rlsys.Rollout.join(rollouts)
        policy = rlsys.TorchPolicy(self.policy, state["policy"], rollout)
        critic = nn.Sequential(nn.Linear(policy.inputs.shape[1], 8), nn.Dropout(), nn.Linear(8, 1))
        optimiser = torch.optim.RMSprop([*policy.parameters(), *critic.parameters()], 0.02)
        if "critic" in state:
            critic.load_state_dict(state["critic"])
            optimiser.load_state_dict(state["optimiser"])
        some = torch.randperm(len(rollout.rewards))[:100]
        errors = (torch.tensor(rollout.rewards) - critic(policy.inputs)[:, 0])[some]
        loss = (errors.square() - errors.detach() * policy()[0][some]).mean()
        loss.backward()
        optimiser.step()
        kept = {"critic": critic.state_dict(), "optimiser": optimiser.state_dict()}
        return {"policy": policy.learned(), **kept}, {"loss": loss}


class Hoarder(Evolution):
    """Keeps a generator on `self`, in the driver, the workers or the learner."""

    class Config(Evolution.Config):
        where: str

    def __init__(self, config, task):
        super().__init__(config, task)
        self.dice = random.default_rng(0)

    def nudged(self, where, parameters):
        nudge = self.dice.normal(size=len(parameters.weights)) if where == self.config.where else 0
        return parameters._replace(weights=parameters.weights + nudge)

    def iterate(self, state, on):
        return super().iterate({"policy": self.nudged("driver", state["policy"])}, on)

    def compare(self, parameters, shard):
        return super().compare(self.nudged("worker", parameters), shard)

    def update(self, state, total):
        return super().update({"policy": self.nudged("learner", state["policy"])}, total)


class Hasty(Evolution):
    """Starts the next iteration with weights that it then does not use."""

    def iterate(self, state, on):
        total = on.reduce(on.map(self.compare, state["policy"], self.shards(on.iteration)))
        on.ahead(self.compare, state["policy"], self.shards(on.iteration + 1))
        return on.learn(self.update, state, total)


class Mistaken(Evolution):
    class Config(Evolution.Config):
        mistake: str

    def iterate(self, state, on):
        policy, shards = state["policy"], self.shards(0)
        played = on.map(self.play, policy, shards)
        return {
            "no metrics": lambda: state,
            "no policy": lambda: ({}, {}),
            "bare weights": lambda: ({"policy": policy.weights}, {}),
            "an object in the state": lambda: ({**state, "dice": random.default_rng()}, {}),
            "an array as a metric": lambda: (state, {"spread": np.ones(3)}),
            "our metric": lambda: (state, {"return": 1}),
            "a lambda": lambda: on.map(lambda *given: self.play(*given), policy, shards),
            "a count for items": lambda: on.map(self.play, policy, 8),
            "numbers for shards": lambda: on.gather(on.map(self.play, policy, range(2))),
            "the state for the policy": lambda: on.gather(on.map(self.play, state, shards)),
            "a loop over results": lambda: [rollout.returns for rollout in played],
            "results in a list": lambda: on.learn(self.update, state, [played]),
            "results as shared": lambda: on.map(self.compare, played, shards),
            "gathering twice": lambda: on.gather(on.gather(played)),
            "adding rollouts": lambda: on.gather(on.reduce(played)),
        }[self.config.mistake]()


class Idle(rlsys.Algorithm):
    def iterate(self, state, on):
        return state, {}


class Unfinished(rlsys.Algorithm):
    pass


class Unchecked(Evolution):
    class Config:
        spread = 1.0


class Replaying(rlsys.Algorithm):
    """Keeps a replay buffer, a torch network and an optimiser in the learner, and often idles."""

    class Config(rlsys.AlgorithmConfig):
        capacity: int = 4

    uses_lanes = lags = True

    def new_learner(self, parameters):
        import torch

        network, gain = torch.nn.Linear(1, 2), torch.ones((), requires_grad=True)
        optimizer = torch.optim.Adam([*network.parameters(), gain], 0.1)
        return {"network": network, "gain": gain, "optimizer": optimizer, "buffer": []}

    def iterate(self, state, on):
        if on.iteration % 2 == 0:
            on.learn(self.remember, on.learner, on.sample(state["policy"]))
        return on.learn(self.update, on.learner, state)

    def remember(self, learner, batch):
        steps = batch.observations, batch.actions, batch.rewards
        learner["buffer"].append(rlsys.Chunk([each[batch.valid] for each in steps]))
        del learner["buffer"][: -self.config.capacity]

    def update(self, learner, state):
        import torch

        chunk = learner["buffer"][random.randint(len(learner["buffer"]))]
        seen, actions, rewards = map(torch.tensor, chunk.data)
        values = learner["gain"] * learner["network"](seen).gather(1, actions[:, None])[:, 0]
        loss = (values - rewards).square().mean()
        learner["optimizer"].zero_grad()
        loss.backward()
        learner["optimizer"].step()
        weights = torch.cat([each.detach().ravel() for each in learner["network"].parameters()])
        return {"policy": state["policy"]._replace(weights=weights)}, {"loss": loss}


class Offline(rlsys.Algorithm):
    def new_learner(self, parameters):
        return {"updates": 0}

    def iterate(self, state, on):
        return {**state, "updates": on.learn(self.update, on.learner)}, {}

    def update(self, learner):
        learner["updates"] += 1
        return learner["updates"]

    def finished(self, state):
        return state.get("updates") == 3


class Watching(rlsys.Algorithm):
    uses_lanes = True

    def iterate(self, state, on):
        BATCHES.append(on.gather(on.sample(state["policy"], info=True)))
        return state, {}


BATCHES = []
