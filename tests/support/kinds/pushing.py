"""A user's algorithm whose updates are known in advance."""

import numpy as np

import rlsys


class Pushing(rlsys.Algorithm):
    """It raises its weights while it is guided, and lowers them while it is not."""

    shapes = True

    def iterate(self, state, on):
        on.map(self.measure, policy := state["policy"], self.shards(on.iteration))
        push = np.linspace(0, 1 if on.guidance.weight else -1, len(policy.weights), dtype="f")
        return {"policy": policy._replace(weights=policy.weights + push)}, {}

    def measure(self, parameters, shard):
        self.play(parameters, shard)
