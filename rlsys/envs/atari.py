"""Atari games: their standard preprocessing (Machado et al., 2018), and quick resets."""

import struct
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

#: The preprocessing reads the screen itself, so the game need not draw every frame.
GAME_OPTIONS = {"frameskip": 1, "obs_type": "ram"}
_MOST_NOOPS, _SKIP, _STACK, _SIDE = 30, 4, 4, 84
# A serialised state has six numbers, the length of the emulator's part, and that part.
_LENGTH_AT = 24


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


def load_once(game: Any) -> None:
    """Spare a new game from loading its ROM at each seeded reset, which takes as long as 300 steps.

    The seed decides only the generator of sticky actions, a Mersenne Twister with which a
    serialised state ends. So the state after loading is restored, with that generator in it.
    """
    ale = game.ale
    loaded = ale.cloneState(include_rng=True)
    state = loaded.serialize()
    (length,) = struct.unpack_from("<i", state, _LENGTH_AT)
    emulator, rest = state[_LENGTH_AT + 4 :][:length], state[_LENGTH_AT + 4 + length :]

    def generator() -> bytes:
        seeded: Any = np.random.RandomState(ale.getInt("random_seed") % 2**32).get_state()
        text = " ".join(map(str, [*seeded[1].tolist(), seeded[2]])).encode()
        return struct.pack("<i", len(text)) + text

    def restore() -> None:
        own = emulator + generator()
        whole = state[:_LENGTH_AT] + struct.pack("<i", len(own)) + own + rest
        ale.restoreState(type(loaded)(whole))

    # This fails for another layout, and for a game that draws from the generator as it is loaded.
    if emulator.endswith(first := generator()):
        emulator = emulator.removesuffix(first)
        game.load_game = restore


class _Preprocessed(gymnasium.Wrapper):
    """`AtariPreprocessing` and `FrameStackObservation`, with steps that go straight to the ALE."""

    def __init__(self, env: Any) -> None:
        import cv2

        super().__init__(wrappers.AtariPreprocessing(env, noop_max=_MOST_NOOPS))
        self.observation_space = spaces.Box(0, 255, (_STACK, _SIDE, _SIDE), np.uint8)
        self._game, self._ale, self._actions, self._cv2 = env, env.ale, env._action_set, cv2
        #: The last frame, and the one before it.
        self._screens = self.env.get_wrapper_attr("obs_buffer")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        frame, info = self.env.reset(seed=seed, options=options)
        self._frames = np.stack([frame] * _STACK)
        return self._frames.copy(), info

    def step(self, action: Any) -> Any:
        ale, screens, cv2, reward = self._ale, self._screens, self._cv2, 0.0
        for left in range(_SKIP - 1, -1, -1):
            reward += ale.act(self._actions[action], 1.0)
            if ale.game_over():
                break
            if left < len(screens):
                ale.getScreenGrayscale(screens[left])
        np.maximum(screens[0], screens[1], out=screens[0])
        frames = self._frames
        frames[:-1] = frames[1:]
        cv2.resize(screens[0], (_SIDE, _SIDE), frames[-1], interpolation=cv2.INTER_AREA)
        ended = ale.game_over(with_truncation=False)
        return frames.copy(), reward, ended, ale.game_truncated(), self._game._get_info()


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
