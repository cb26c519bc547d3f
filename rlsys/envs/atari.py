"""The standard preprocessing of Atari games (Machado et al., 2018)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

#: The preprocessing reads the screen itself, so the game need not draw every frame.
GAME_OPTIONS = {"frameskip": 1, "obs_type": "ram"}
_MOST_NOOPS = 30


def has_older_id(spec: EnvSpec) -> bool:
    """Whether ALE registered this game under an id like `Pong-v4` or `PongNoFrameskip-v4`."""
    game = str(spec.kwargs.get("game")).title().replace("_", "")
    from_ale = str(spec.entry_point).startswith("ale_py.")
    return from_ale and not spec.namespace and spec.name.removesuffix("NoFrameskip") == game


def preprocessed(env: gymnasium.Env) -> gymnasium.Env:
    """Return a game that was made with `GAME_OPTIONS` as four stacked grey frames."""
    game: Any = env.unwrapped
    game.observation_space = spaces.Box(0, 255, game.ale.getScreenDims(), np.uint8)
    if isinstance(game.action_space, spaces.Discrete) and game.get_action_meanings()[0] == "NOOP":
        env = wrappers.AtariPreprocessing(env, noop_max=_MOST_NOOPS)
    else:
        env = wrappers.AtariPreprocessing(_NoopStart(env), noop_max=0)
    return wrappers.FrameStackObservation(env, 4)


class _NoopStart(gymnasium.Wrapper):
    """Idles in the emulator after a reset, for a game whose action 0 is not the no-op."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        from ale_py import Action

        answer = self.env.reset(seed=seed, options=options)
        game: Any = self.unwrapped
        for _ in range(game.np_random.integers(1, _MOST_NOOPS + 1)):
            game.ale.act(Action.NOOP)
            if game.ale.game_over():
                game.ale.reset_game()
        return answer
