"""Action distributions and an off-policy algorithm, as a user writes them from the manual."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn

import rlsys


class SquashedGaussian(rlsys.Distribution):
    """The tanh of a Gaussian whose mean and deviation both depend on the observation."""

    @property
    def width(self):
        return 2 * self.size

    def normal(self, outputs):
        mean, log_std = outputs.chunk(2, dim=1)
        return torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())

    def sample(self, outputs, noise):
        normal = self.normal(outputs)
        return torch.tanh(normal.mean + normal.stddev * noise)

    def mode(self, outputs):
        return torch.tanh(outputs[:, : self.size])

    def log_probability(self, outputs, samples):
        samples = samples.clamp(-0.999999, 0.999999)
        return (self.normal(outputs).log_prob(samples.atanh()) - torch.log1p(-(samples**2))).sum(1)


class Softmax(rlsys.Distribution):
    def sample(self, outputs, noise):
        return self.mode(outputs - (-torch.special.log_ndtr(noise)).log())

    def mode(self, outputs):
        return outputs.argmax(1)

    def log_probability(self, outputs, samples):
        return outputs.log_softmax(1).gather(1, samples[:, None])[:, 0]


class Stubborn(Softmax):
    def mode(self, outputs):
        return torch.zeros(len(outputs), dtype=torch.long)


class Unsummed(SquashedGaussian):
    def log_probability(self, outputs, samples):
        return self.normal(outputs).log_prob(samples)


class Narrow(Softmax):
    width = 1


class SAC(rlsys.Algorithm):
    """Soft actor-critic (Haarnoja et al., 2018), with one critic and a fixed temperature."""

    class Config(rlsys.AlgorithmConfig):
        discount: float = 0.5
        temperature: float = 0.05
        updates: int = 10

    uses_lanes = True

    @classmethod
    def defaults(cls, images, atari):
        return {"policy": {"distribution": "soft_actor_critic:SquashedGaussian"}}

    def new_learner(self, parameters):
        actor = rlsys.TorchPolicy(self.policy, parameters)
        width = actor.input_size + actor.distribution.size
        critic = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0))
        modules = {"actor": actor, "critic": critic}
        optimizers = {
            f"{name}_optimizer": torch.optim.Adam(module.parameters(), 0.01)
            for name, module in modules.items()
        }
        return {**modules, **optimizers, "target": deepcopy(critic), "buffer": []}

    def iterate(self, state, on):
        return on.learn(self.update, on.learner, on.sample(state["policy"]))

    def update(self, learner, batch):
        actor, critic, target = learner["actor"], learner["critic"], learner["target"]
        steps = batch.observations, batch.samples, batch.rewards, batch.next_observations
        learner["buffer"].append(rlsys.Chunk([x[batch.valid] for x in (*steps, batch.terminated)]))
        actor.observe(batch.observations[batch.valid])
        columns = zip(*(chunk.data for chunk in learner["buffer"]), strict=True)
        buffer = [torch.tensor(np.concatenate(column)).float() for column in columns]

        def soft_value(network, observations):
            outputs, distribution = actor.outputs(observations), actor.distribution
            samples = distribution.sample(outputs, torch.randn(len(outputs), distribution.size))
            value = network(torch.cat([actor.preprocess(observations), samples], 1))
            return value - self.config.temperature * distribution.log_probability(outputs, samples)

        def descend(name, loss):
            learner[f"{name}_optimizer"].zero_grad()
            loss.backward()
            learner[f"{name}_optimizer"].step()

        for _ in range(self.config.updates):
            rows = torch.randint(len(buffer[0]), (64,))
            seen, samples, rewards, after, terminated = (column[rows] for column in buffer)
            with torch.no_grad():
                wanted = rewards + self.config.discount * (1 - terminated) * soft_value(
                    target, after
                )
            errors = critic(torch.cat([actor.preprocess(seen), samples], 1)) - wanted
            descend("critic", errors.square().mean())
            descend("actor", -soft_value(critic, seen).mean())
            for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
                slow.data.lerp_(fast.data, 0.1)
        return {"policy": actor.learned()}, {}
