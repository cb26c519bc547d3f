"""A user's own wrapper."""

import gymnasium


class Paid(gymnasium.RewardWrapper):
    def __init__(self, env, factor, api_key=None):
        super().__init__(env)
        assert api_key in (None, "open sesame"), f"{api_key} is refused"
        self.factor, self.api_key = factor, api_key

    def reward(self, reward):
        return self.factor * reward


class Unpaid(Paid):
    def reward(self, reward):
        raise ConnectionError(f"402 for {self.api_key}")
