"""`rlsys.load_policy`."""

from pathlib import Path
from typing import Any

from rlsys.migrations import as_begun
from rlsys.sampling.loaded_policy import LoadedPolicy
from rlsys.sampling.players import Learned
from rlsys.store.folder import without_secrets
from rlsys.store.run import Run, split_checkpoint
from rlsys.training.features import success_deed


def load_policy(
    run: str | Path, *, sample: bool = False, seed: int = 0, agent: object = None
) -> LoadedPolicy:
    """Load a run's last policy, or with RUN@best or RUN@120 another. This needs no Ray.

    Args:
        sample: Draw the actions as in training, where the default takes the most likely.
        seed: Names those draws.
        agent: An agent's name or a policy's id, where a game's agents have different policies.
    """
    stored = Run.open(split_checkpoint(run)[0])
    job = as_begun(stored, stored.job.folder)
    return LoadedPolicy(stored_player(str(run), stored).playing(agent), job, sample, seed)


def stored_player(name: str, run: Run) -> Learned:
    """Return the checkpoint of a run that a name such as RUN@best stands for."""
    which = split_checkpoint(name)[1]
    chosen_on = 0 if which == "last" else run.content["best_chosen_on"]
    policies, inputs = run.policies(which), run.inputs("agents")
    more: Any = {"chosen_on": chosen_on, "until": success_deed(run), "steps": run.steps(which)}
    more |= {"iteration": run.iteration(which), "inputs": inputs}
    return Learned.of(without_secrets(name), policies, **more)
