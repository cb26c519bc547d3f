"""Playing shards to measure a policy: what is kept of each episode, and the worker that plays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rlsys.core.errors import RunError
from rlsys.core.scenarios import Purpose, Shard, split
from rlsys.envs.batch import BatchEnv
from rlsys.envs.recipe import EnvRecipe
from rlsys.job.schema import Job
from rlsys.policies.controller import Controller
from rlsys.rollout.play import Rollout, roll_out
from rlsys.rollout.players import Player
from rlsys.rollout.pool import Work


def non_finite(fault: str, where: str) -> RunError:
    return RunError(
        f"Stopped by a {fault}, in {where}. Fix its cause, or set "
        'rollout.non_finite = "drop" to leave such episodes out and count them.'
    )


@dataclass(frozen=True)
class Episodes:
    """One entry for each episode, in the order of their scenarios."""

    scenarios: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    #: Sums of `info` entries over each episode, with "is_success" that of its last step.
    totals: dict[str, np.ndarray]
    dropped: int = 0
    fault: str | None = None

    @classmethod
    def of(cls, played: Rollout) -> Self:
        rollout = played.without_faults()
        totals = {key: rollout.totals(rows) for key, rows in rollout.info.items() if rows.ndim == 1}
        if rollout.successes is not None:
            totals["is_success"] = rollout.successes.astype(float)
        indices = np.array([scenario.index for scenario in rollout.scenarios], int)
        fault = played.first_fault()
        return cls(indices, rollout.returns, rollout.lengths, totals, len(played.faults), fault)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        keys = sorted({key for part in parts for key in part.totals})
        return cls(
            np.concatenate([part.scenarios for part in parts]),
            np.concatenate([part.returns for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            {
                key: np.concatenate([p.totals.get(key, np.zeros(len(p.returns))) for p in parts])
                for key in keys
            },
            sum(part.dropped for part in parts),
            next((part.fault for part in parts if part.fault), None),
        )

    def checked(self, job: Job, where: str) -> Self:
        """Stop at a non-finite episode, unless the job drops them and enough are left."""
        if self.fault and job.rollout.non_finite == "stop":
            raise non_finite(self.fault, where)
        if self.fault and len(self.returns) < 2:
            raise RunError(f"Too few episodes of {where} are finite ({self.fault}). Fix the cause.")
        return self

    @property
    def success_rate(self) -> float | None:
        return float(self.totals["is_success"].mean()) if "is_success" in self.totals else None


@dataclass(frozen=True)
class Match:
    """A player in a job's environment, as the job evaluates it."""

    job: Job
    recipe: EnvRecipe
    player: Player

    @classmethod
    def of(cls, job: Job, player: Player) -> Self:
        return cls(job, EnvRecipe.of(job), player)

    def build(self, *, render: bool = False) -> tuple[BatchEnv, Controller]:
        env = self.recipe.build(render)
        greedy = self.job.evaluation.actions == "greedy"
        return env, self.player.build(env, self.job.env.id, greedy)

    def shards(self, first: int, count: int) -> list[Shard]:
        return evaluation_shards(self.job, first, count)


def evaluation_shards(job: Job, first: int, count: int) -> list[Shard]:
    return split(job.seed, Purpose.EVALUATE, first, count, job.rollout.shard_size)


class EpisodeWorker:
    """Plays the matches that it was given, which calls name by their position."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self._matches = [(match.job, *match.build()) for match in matches]

    @staticmethod
    def work(which: int, match: Match, first: int, count: int) -> Work:
        label = f"the evaluation of {match.player.name}"
        return Work("summarise", which, match.shards(first, count), label)

    def play(self, which: int, shard: Shard, keep_observations: bool = True) -> Rollout:
        job, env, controller = self._matches[which]
        horizon = job.evaluation.horizon or env.horizon
        return roll_out(
            env,
            controller,
            shard.scenarios(),
            horizon,
            detail=True,
            keep_observations=keep_observations,
        )

    def summarise(self, which: int, shard: Shard) -> Episodes:
        return Episodes.of(self.play(which, shard, keep_observations=False))

    def trace(self, request: tuple[int, int], shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """Return the step numbers and flat observations of one match's first steps."""
        which, steps = request
        job, env, controller = self._matches[which]
        horizon = min(steps, job.evaluation.horizon or env.horizon)
        rollout = roll_out(env, controller, shard.scenarios(), horizon)
        after = rollout.observations[shard.count :]
        return rollout.mask.nonzero()[0], after.reshape(len(after), -1)

    def close(self) -> None:
        for _, env, _ in self._matches:
            env.close()
