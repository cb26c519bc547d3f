"""The worker of a replay. It plays a whole shard, as its bits demand, and follows one episode."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlsys.core.errors import InputError
from rlsys.core.scenarios import Shard
from rlsys.report.frames import ShownEpisode, fitted, picture_path
from rlsys.sampling.evaluator import Evaluator, PlayRequest
from rlsys.sampling.rollout import roll_out

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward


@dataclass(frozen=True)
class ReplaySide:
    """One side of a replay."""

    #: The position of the evaluation.
    which: int
    shard: Shard
    scenario: int

    @property
    def row(self) -> int:
        return self.scenario - self.shard.first

    def __str__(self) -> str:
        return str(self.shard)


class ReplayWorker(Evaluator):
    def frame_rate(self, _: None, side: int) -> float:
        """Return the environment's frames per second, having checked that it can draw."""
        evaluation = self.evaluations[side]
        try:
            with (
                warnings.catch_warnings(action="ignore"),  # Gymnasium's would precede our error.
                closing(evaluation.env_factory.build(render=True)) as env,
            ):
                env.reset([0], 1)
                fitted(env.render(0))
                return env.fps
        except Exception as error:
            cause = error.__cause__ or error
            if isinstance(cause, InputError):
                raise
            raise InputError(
                f"{evaluation.env_factory.id} cannot be drawn ({type(cause).__name__}: {cause}). "
                'It must take render_mode="rgb_array" and return an RGB array from render(), and '
                "what it draws with must be installed."
            ) from None

    def measure(self, language: "LanguageReward | None", side: ReplaySide) -> ShownEpisode:
        """Play as an evaluation does, drawing nothing, to learn how the episode goes."""
        rollout = self.play(PlayRequest(side.which), side.shard, False)
        # Several agents are shown with their mean return, until the last of them leaves.
        team = side.row * rollout.agents + np.arange(rollout.agents)
        row = int(team[rollout.lengths[team].argmax()])
        team = team[np.ones(len(team), bool) & self.evaluations[side.which].player.scored]
        length, successes = int(rollout.lengths[row]), rollout.successes
        steps = potentials = None
        if language:
            actions, events, mask = (
                None if array is None else array[:length, row : row + 1]
                for array in rollout.language_inputs()
            )
            assert actions is not None and mask is not None
            steps = language.current_steps(actions, events, mask)
            potentials = language.potentials(actions, events, mask)[:, 0]
        return ShownEpisode(
            self.evaluations[side.which].player.name,
            float(rollout.returns[team].mean()),
            np.append(0, rollout.padded(rollout.rewards)[:length, team].mean(axis=1).cumsum()),
            None if successes is None else bool(successes[row]),
            rollout.faults.get(row),
            steps,
            potentials,
        )

    def render(self, request: tuple[Path, Sequence[set[int]]], side: ReplaySide) -> float:
        """Play again, saving in a folder the pictures of each side's steps. Return the return."""
        folder, wanted = request[0], set(request[1][side.which])
        evaluation = self.evaluations[side.which]
        env, controller = evaluation.build(render=True)

        def watch(step: int, live: np.ndarray) -> None:
            if step in request[1][side.which] and side.row in live // env.agents:
                keep(step)

        def keep(step: int) -> None:
            wanted.discard(step)
            path = picture_path(folder, side.which, step)
            fitted(env.render(side.row * env.agents)).save(path, compress_level=1)

        with closing(env):
            horizon = evaluation.horizon or env.horizon
            scenarios = evaluation.scenarios(side.shard)
            rollout = roll_out(
                env,
                controller,
                scenarios,
                horizon,
                detail=True,
                keep_observations=False,
                watch=watch,
            )
            # An environment with randomness of its own may have ended sooner this time.
            for step in sorted(wanted):
                keep(step)
        return float(
            rollout.returns.reshape(-1, env.agents)[side.row].mean(where=evaluation.player.scored)
        )
