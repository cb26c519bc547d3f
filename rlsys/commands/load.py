"""`rlsys.load_policy`."""

from pathlib import Path

from rlsys.policies.policy import Policy
from rlsys.store.run import Run, split_checkpoint


def load_policy(run: str | Path, *, sample: bool = False, seed: int = 0) -> Policy:
    """Load a run's last policy, or with RUN@best or RUN@120 another. This needs no Ray.

    Args:
        sample: Draw the actions as in training, where the default takes the most likely.
        seed: Names those draws.
    """
    location, which = split_checkpoint(run)
    spec, parameters = Run.open(location).policy(which)
    policy = Policy(spec, greedy=not sample, seed=seed)
    policy.load(parameters)
    policy.reset()
    return policy
