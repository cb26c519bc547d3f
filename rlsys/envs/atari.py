"""Atari games: their standard preprocessing (Machado et al., 2018)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

from rlsys.envs.atari_state import Emulator, load_once
from rlsys.envs.restoring import attributes

#: The preprocessing reads the screen itself, so the game need not draw every frame.
GAME_OPTIONS = {"frameskip": 1, "obs_type": "ram"}
_MOST_NOOPS, _SKIP, _STACK, _SIDE = 30, 4, 4, 84


def has_older_id(spec: EnvSpec) -> bool:
    """Whether ALE registered this game under an id like `Pong-v4` or `PongNoFrameskip-v4`."""
    game = str(spec.kwargs.get("game")).title().replace("_", "")
    from_ale = str(spec.entry_point).startswith("ale_py.")
    return from_ale and not spec.namespace and spec.name.removesuffix("NoFrameskip") == game


def is_game(env: Any) -> bool:
    """Whether it is ALE's own environment, with no wrapper."""
    return type(env).__module__ == "ale_py.env"


def preprocessed(env: gymnasium.Env, plain: bool) -> gymnasium.Env:
    """Return a game that was made with `GAME_OPTIONS` as four stacked grey frames.

    Args:
        plain: Use Gymnasium's wrappers, which give the same bits more slowly.
    """
    game: Any = env.unwrapped
    game.observation_space = spaces.Box(0, 255, game.ale.getScreenDims(), np.uint8)
    if isinstance(game.action_space, spaces.Discrete) and game.get_action_meanings()[0] == "NOOP":
        if is_game(env) and not plain:
            return _Preprocessed(env)
        env = wrappers.AtariPreprocessing(env, noop_max=_MOST_NOOPS)
    else:
        env = wrappers.AtariPreprocessing(_NoopStart(env), noop_max=0)
    return wrappers.FrameStackObservation(env, _STACK)


def make_restorable(game: Any) -> None:
    """Give a new game quick resets, and exact saves."""
    load_once(game)
    game.ale = Emulator(game.ale)


class _Preprocessed(gymnasium.Wrapper):
    """`AtariPreprocessing` and `FrameStackObservation`, with steps that go straight to the ALE."""

    restoring = attributes("_stack")

    def __init__(self, env: Any) -> None:
        import cv2

        super().__init__(wrappers.AtariPreprocessing(env, noop_max=_MOST_NOOPS))
        self.observation_space = spaces.Box(0, 255, (_STACK, _SIDE, _SIDE), np.uint8)
        self._game, self._ale, self._actions, self._cv2 = env, env.ale, env._action_set, cv2
        #: The last frame, and the one before it.
        self._screens = self.env.get_wrapper_attr("obs_buffer")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        frame, info = self.env.reset(seed=seed, options=options)
        self._stack = np.stack([frame] * _STACK)
        return self._stack.copy(), info

    def step(self, action: Any) -> Any:
        ale, screens, cv2, reward = self._ale, self._screens, self._cv2, 0.0
        for left in range(_SKIP - 1, -1, -1):
            reward += ale.act(self._actions[action], 1.0)
            if ale.game_over():
                break
            if left < len(screens):
                ale.getScreenGrayscale(screens[left])
        np.maximum(screens[0], screens[1], out=screens[0])
        frames = np.empty_like(self._stack)
        frames[:-1], self._stack = self._stack[1:], frames
        cv2.resize(screens[0], (_SIDE, _SIDE), frames[-1], interpolation=cv2.INTER_AREA)
        ended = ale.game_over(with_truncation=False)
        return frames.copy(), reward, ended, ale.game_truncated(), self._game._get_info()


class _NoopStart(gymnasium.Wrapper):
    """Idles in the emulator after a reset, for a game whose action 0 is not the no-op."""

    restoring = attributes()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        from ale_py import Action

        answer = self.env.reset(seed=seed, options=options)
        game: Any = self.unwrapped
        for _ in range(game.np_random.integers(1, _MOST_NOOPS + 1)):
            game.ale.act(Action.NOOP)
            if game.ale.game_over():
                game.ale.reset_game()
        return answer
