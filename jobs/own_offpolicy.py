"""TD3 (Fujimoto et al., 2018): a deterministic actor, two critics, and smoothed targets."""

from copy import deepcopy

import torch
from pydantic import Field

import rlsys


class NoisyTanh(rlsys.Distribution):
    """The actor's action plus Gaussian noise. Its `schedule` holds the standard deviation."""

    schedule = (0.1,)

    def mode(self, outputs):
        return outputs.tanh()

    def sample(self, outputs, noise):
        return (self.mode(outputs) + self.schedule[0] * noise).clamp(-1, 1)

    def log_probability(self, outputs, samples):
        normal = torch.distributions.Normal(self.mode(outputs), self.schedule[0])
        return normal.log_prob(samples).sum(1)


class TD3(rlsys.OffPolicy):
    class Config(rlsys.OffPolicyConfig):
        noise: float = Field(default=0.2, gt=0, description="Exploration noise.")
        target_noise: float = Field(default=0.2, ge=0, description="Target policy smoothing.")
        policy_delay: int = Field(default=2, ge=1, description="Critic steps for each actor step.")

    @classmethod
    def require_actions(cls, space):
        if not rlsys.algorithms.is_continuous(space):
            raise rlsys.InputError('TD3 needs continuous actions. Use "dqn" or "ppo".')

    @classmethod
    def defaults(cls, images, atari):
        tables = super().defaults(images, atari)
        tables["policy"]["distribution"] = f"{__name__}:NoisyTanh"
        return tables

    def exploration(self, steps):
        return [1.0 if steps < self.config.learning_starts else self.config.noise]

    def new_learner(self, parameters):
        config, learner = self.config, super().new_learner(parameters)
        actor = learner["actor"]
        critics = rlsys.Critics(self.policy, self.task.policy.config.hidden).to(config.device)
        return learner | {
            "critics": critics,
            "target_actor": deepcopy(actor),
            "target_critics": deepcopy(critics),
            "actor_optimizer": rlsys.Optimizer(actor.parameters(), config.learning_rate),
            "critic_optimizer": rlsys.Optimizer(critics.parameters(), config.learning_rate),
        }

    def update(self, learner, steps):
        config, actor, critics = self.config, learner["actor"], learner["critics"]

        # Equations 10 and 14: the lesser critic's value, near the target actor's next action.
        with torch.no_grad():
            noise = (config.target_noise * torch.randn_like(steps.samples)).clamp(-0.5, 0.5)
            after = (learner["target_actor"](steps.next_inputs).tanh() + noise).clamp(-1, 1)
            next_values = learner["target_critics"](steps.next_inputs, after).amin(0)
        q = critics(steps.inputs, steps.samples)
        critic_loss = (q - steps.rewards - steps.discounts * next_values).square().mean()
        learner["critic_optimizer"].step(critic_loss)

        if learner["updates"] % config.policy_delay == 0:
            outputs = actor(steps.inputs)
            loss = -critics(steps.inputs, outputs.tanh())[0].mean()  # Equation 1.
            loss += 1e-4 * outputs.square().mean()  # A saturated tanh would pass no gradient.
            if steps.imitation is not None:  # With --init-from a dataset.
                loss += (steps.imitation * (outputs.tanh() - steps.samples).square().sum(1)).mean()
            learner["actor_optimizer"].step(loss)
            rlsys.algorithms.polyak_update(learner["target_actor"], actor, config.tau)
        rlsys.algorithms.polyak_update(learner["target_critics"], critics, config.tau)
        return {"critic_loss": critic_loss, "q_value": q}
