"""A clipped policy gradient with no critic, in the manner of GRPO (Shao et al., 2024)."""

import torch
from pydantic import Field

import rlsys


def standardised(values, least_spread=0.0):
    spread = max(values.std(), least_spread)
    return torch.tensor((values - values.mean()) / spread if spread else 0 * values).float()


class ClippedGradient(rlsys.Algorithm):
    class Config(rlsys.AlgorithmConfig):
        discount: float = Field(default=0.99, ge=0, le=1, description="Discount per step.")
        learning_rate: float = Field(default=0.005, gt=0, description="Adam's step size.")
        epochs: int = Field(default=8, ge=1, description="Steps of Adam for each batch.")
        clip: float = Field(default=0.2, gt=0, description="How far a probability may move.")
        entropy: float = Field(default=0.01, ge=0, description="Weight of the entropy bonus.")

    shapes = True  # It heeds a language reward.

    def iterate(self, state, on):
        """On the driver: workers play, and their episodes go straight to the learner."""
        rollouts = on.map(self.play, state["policy"], self.shards(on.iteration))
        return on.learn(self.update, state, rollouts, on.guidance)

    def update(self, state, rollouts, guidance):
        """In the learner. All that must outlast the call goes into the state that it returns."""
        config, rollout = self.config, rlsys.Rollout.join(rollouts)
        returns = rollout.to_go(rollout.rewards + rollout.bonus, config.discount)
        usual = rollout.padded(returns).sum(axis=1) / rollout.mask.sum(axis=1).clip(1)
        advantages = standardised(returns - usual[rollout.mask.nonzero()[0]])
        advantages += guidance.weight * standardised(rollout.credit, guidance.least_spread)

        policy = rlsys.TorchPolicy(self.policy, state["policy"], rollout)
        optimiser = torch.optim.Adam(policy.parameters(), config.learning_rate)
        if "optimiser" in state:
            optimiser.load_state_dict(state["optimiser"])
        before = policy()[0].detach()
        for _ in range(config.epochs):
            log_probabilities, entropy = policy()
            ratios = (log_probabilities - before).exp()
            clipped = ratios.clamp(1 - config.clip, 1 + config.clip)
            gain = torch.minimum(ratios * advantages, clipped * advantages).mean()
            optimiser.zero_grad()
            (-gain - config.entropy * entropy.mean()).backward()
            optimiser.step()
        state = {"policy": policy.learned(), "optimiser": optimiser.state_dict()}
        return state, {"gain": gain, "entropy": entropy.mean()}
