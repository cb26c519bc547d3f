"""A user's algorithm whose updates are known in advance."""

import numpy as np

import rlsys


class Pushing(rlsys.Algorithm):
    """It moves its weights one way while it is guided, and the opposite way while it is not."""

    shapes = True

    def iterate(self, state, on):
        on.map(self.measure, policy := state["policy"], self.shards(on.iteration))
        push = np.sin(np.arange(len(policy.weights), dtype="f")) * (1 if on.guidance.weight else -1)
        return {"policy": policy._replace(weights=policy.weights + push)}, {}

    def measure(self, parameters, shard):
        self.play(parameters, shard)
