"""A new copy for each episode, of Gymnasium's BipedalWalker, which keeps one Box2D world.

What such a world has held decides the order in which it solves contacts, and so an episode's bits.
"""

from collections.abc import Callable
from typing import Any

import gymnasium

_WALKER = "gymnasium.envs.box2d.bipedal_walker"


def recreating(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    """Return what `make` makes, recreated at each reset if it is a BipedalWalker."""
    env = make()
    return _RecreateOnReset(env, make) if type(env.unwrapped).__module__ == _WALKER else env


class _RecreateOnReset(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, make: Callable[[], gymnasium.Env]) -> None:
        super().__init__(env)
        self._make = make

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:  # Without one, it goes on with this copy's generator.
            self.env = self._make()
        return self.env.reset(seed=seed, options=options)
