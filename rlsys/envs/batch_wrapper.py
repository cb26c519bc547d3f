"""Batched environments that stand in front of another."""

from collections.abc import Sequence

import numpy as np

from rlsys.envs.batch import BatchEnv, Step


class BatchWrapper(BatchEnv):
    """Passes on all that a rollout asks. A subclass changes some of it."""

    def __init__(self, env: BatchEnv) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.horizon, self.fps, self.measure = env.horizon, env.fps, env.measure
        self.exclusive, self.observed_masks = env.exclusive, env.observed_masks
        self.divisible = env.divisible
        self.event_names, self.observation_names = env.event_names, env.observation_names

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        self.env.prepare(count, horizon, detail)

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        self.env.reset_options = self.reset_options
        return self.env.restart(rows, seeds)

    def masks(self, live: np.ndarray) -> np.ndarray | None:
        return self.env.masks(live)

    def render(self, row: int) -> np.ndarray:
        return self.env.render(row)

    def isolate(self, generators: set[str]) -> bool:
        return self.env.isolate(generators)

    def close(self) -> None:
        self.env.close()


class Until(BatchWrapper):
    """Ends an episode in success once a deed is done."""

    def __init__(self, env: BatchEnv, deed: str) -> None:
        super().__init__(env)
        self._deed = deed

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        step = self.env.step(actions, live)
        if self._deed in self.env.event_deeds:
            done = step.info["events"][:, self.event_names.index(self._deed)] > 0
        else:
            done = np.array([self.env.cell(row).deed == self._deed for row in live.tolist()])
        return step._replace(
            terminated=step.terminated | done, info=step.info | {"is_success": done}
        )


def until(env: BatchEnv, deed: str | None) -> BatchEnv:
    return Until(env, deed) if deed and (env.names_cells or deed in env.event_deeds) else env
