"""An Atari game's serialised state, its generator of sticky actions, and exact restores."""

import struct
from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np

# A serialised state has six numbers, the length of the emulator's part, and that part.
_LENGTH_AT = 24
# The emulator draws for each of the two players on every frame.
_DRAWS = 2
# No action is held for more frames than this, and no lead-in is longer.
_FRAMES = 4096

#: An action's number, and the strength with which it turns a paddle.
Move = tuple[int, float]
#: A serialised state, and the move that a sticky frame would repeat.
Saved = tuple[bytes, Move | None]


def _parts(state: bytes) -> tuple[bytes, bytes]:
    """Return the emulator's part, which may end with the generator as text, and what follows."""
    (length,) = struct.unpack_from("<i", state, _LENGTH_AT)
    return state[_LENGTH_AT + 4 :][:length], state[_LENGTH_AT + 4 + length :]


@lru_cache(1)
def _generator_of(state: bytes) -> Any:
    *key, position = np.fromstring(_parts(state)[0].rpartition(b"\0")[2], int, sep=" ").tolist()
    return {"bit_generator": "MT19937", "state": {"key": key, "pos": position}}


def load_once(game: Any) -> None:
    """Spare a new game from loading its ROM at each seeded reset, which takes as long as 300 steps.

    The seed decides only the generator of sticky actions, a Mersenne Twister with which a
    serialised state ends. So the state after loading is restored, with that generator in it.
    """
    ale = game.ale
    loaded = ale.cloneState(include_rng=True)
    emulator, rest = _parts(state := loaded.serialize())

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


class Emulator:
    """Stands for an `ALEInterface`, and adds exact saves and restores.

    ALE's own states leave out the action that a sticky frame repeats. This works it out from the
    latest moves, and from a copy of the generator. They also leave out parts of the video chip,
    which a few games depend on. A *lead-in* sets those, by replaying the moves since the last
    save.
    """

    def __init__(self, ale: Any) -> None:
        self._ale, self._sticky = ale, ale.getFloat("repeat_action_probability")
        self._generator = np.random.MT19937(0)
        self._moves: deque[Move] = deque(maxlen=_FRAMES)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(self._ale, name))

    def act(self, action: Any, strength: float = 1.0) -> Any:
        self._frames += 1
        self._moves.append((action, strength))
        return self._ale.act(action, strength)

    def reset_game(self) -> None:
        self._before_reset = self._ale.cloneState(include_rng=True)
        self._ale.reset_game()
        self._begin((self._serialised(), None))

    def save(self) -> Saved:
        self._begin((self._serialised(), self._held()))
        return self._origin

    def lead_in(self) -> tuple[Saved, np.ndarray] | None:
        """Call this just before `save`."""
        if self._frames > _FRAMES:
            return None
        return self._origin, np.array(list(map(_plain, self._moves)))

    def restore(self, saved: Saved, lead_in: tuple[Saved, np.ndarray] | None = None) -> None:
        """A state that was saved without sticky actions leaves the generator as it is."""
        from ale_py import ALEState

        if lead_in:
            self.restore(lead_in[0])
            for action, strength in lead_in[1].tolist():
                self.act(int(action), strength)
        state, held = saved
        if self._sticky and held != self._held():
            if held is None:
                self._ale.restoreState(self._before_reset)
                self.reset_game()
            while self._held() != held:
                self.act(*held or ())
        self._ale.restoreState(ALEState(state))
        self._begin((self._serialised(), None) if self._sticky and not held else saved)

    def _serialised(self) -> bytes:
        return self._ale.cloneState(include_rng=self._sticky > 0).serialize()

    def _begin(self, origin: Saved) -> None:
        self._origin, self._frames = origin, 0
        self._moves.clear()

    def _held(self) -> Move | None:
        """Return the last move that got through, or None if none has since the reset."""
        if not self._sticky:
            return None
        state, held = self._origin
        if not self._frames:
            return held
        self._generator.state = _generator_of(state)
        draws = self._generator.random_raw(_DRAWS * self._frames)[::_DRAWS][-_FRAMES:]
        if not len(fresh := np.flatnonzero(draws / 2**32 >= self._sticky)):
            return held
        return _plain(self._moves[fresh[-1]])


def _plain(move: tuple[Any, Any]) -> Move:
    return int(getattr(move[0], "value", move[0])), float(move[1])
