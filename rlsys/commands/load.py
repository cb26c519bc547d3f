"""`rlsys.load_policy`."""

from pathlib import Path

from rlsys.migrations import as_begun
from rlsys.sampling.loaded_policy import LoadedPolicy
from rlsys.sampling.players import Learned
from rlsys.store.folder import without_secrets
from rlsys.store.run import Run, split_checkpoint
from rlsys.training.features import success_deed


def load_policy(run: str | Path, *, sample: bool = False, seed: int = 0) -> LoadedPolicy:
    """Load a run's last policy, or with RUN@best or RUN@120 another. This needs no Ray.

    Args:
        sample: Draw the actions as in training, where the default takes the most likely.
        seed: Names those draws.
    """
    stored = Run.open(split_checkpoint(run)[0])
    job = as_begun(stored, stored.job.folder)
    return LoadedPolicy(stored_player(str(run), stored), job, sample, seed)


def stored_player(name: str, run: Run) -> Learned:
    """Return the checkpoint of a run that a name such as RUN@best stands for."""
    which = split_checkpoint(name)[1]
    chosen_on = 0 if which == "last" else run.content["best_chosen_on"]
    policy, trained = run.policy(which), (run.iteration(which), run.steps(which))
    return Learned(without_secrets(name), *policy, chosen_on, success_deed(run), *trained)
