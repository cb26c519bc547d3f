"""Exact saves of environments that are not `Restorable` themselves: ALE's, and Gymnasium's MuJoCo.

A save is a dictionary with entries from each wrapper and from the simulator. An environment with
any wrapper or subclass that is not known here is replayed instead.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from rlsys.envs.atari_state import Emulator

Saved = dict[str, Any]


class Layer(NamedTuple):
    """How one kind of wrapper or simulator is saved. `restore` passes over what a save lacks."""

    save: Callable[[Any], Saved]
    restore: Callable[[Any, Saved], None]
    #: Returns the entries that a quick save leaves out, because they seldom matter.
    details: Callable[[Any], Saved] = lambda _: {}


def attributes(*names: str) -> Layer:
    """Return the layer of a class whose state is these attributes, none of which is mutated."""

    def restore(layer: Any, saved: Saved) -> None:
        vars(layer).update({name: saved[name] for name in names if name in saved})

    return Layer(lambda layer: {name: getattr(layer, name) for name in names}, restore)


def _save_game(game: Any) -> Saved:
    random_skips = not isinstance(game._frameskip, int)
    skips = {"skips": game.np_random.bit_generator.state} if random_skips else {}
    return {"emulator": game.ale.save(), **skips}


def _restore_game(game: Any, saved: Saved) -> None:
    game.ale.restore(saved["emulator"], saved.get("lead_in"))
    if "skips" in saved:
        game.np_random.bit_generator.state = saved["skips"]


def _save_screen(layer: Any) -> Saved:
    """A step that the game's end cuts short observes the screen of the step before."""
    return {"screen": zlib.compress(layer.obs_buffer[0], 1)}


def _restore_screen(layer: Any, saved: Saved) -> None:
    if "screen" in saved:
        last, before = layer.obs_buffer
        last[:] = np.frombuffer(zlib.decompress(saved["screen"]), np.uint8).reshape(last.shape)
        before[:] = 0
    layer.lives = saved.get("lives", layer.lives)


def _restore_stack(layer: Any, saved: Saved) -> None:
    layer.obs_queue.extend(saved.get("stack", ()))


def _save_physics(env: Any) -> Saved:
    from rlsys.envs.physics import save_physics

    return save_physics(env.model, env.data)


def _restore_physics(env: Any, saved: Saved) -> None:
    from rlsys.envs.physics import restore_physics

    restore_physics(env.model, env.data, saved)


_GAME = Layer(_save_game, _restore_game, lambda game: {"lead_in": game.ale.lead_in()})
_PHYSICS = Layer(_save_physics, _restore_physics)
_STATELESS = (
    *("OrderEnforcing", "ClipAction", "RescaleAction", "ClipReward"),
    *("FlattenObservation", "GrayscaleObservation", "ResizeObservation"),
)
_WRAPPERS: dict[type, Layer] = {
    **{getattr(wrappers, name): attributes() for name in _STATELESS},
    wrappers.TimeLimit: attributes("_elapsed_steps"),
    wrappers.AtariPreprocessing: Layer(lambda w: {"lives": w.lives}, _restore_screen, _save_screen),
    wrappers.FrameStackObservation: Layer(lambda w: {"stack": list(w.obs_queue)}, _restore_stack),
}


def layers_of(env: gymnasium.Env) -> list[Layer] | None:
    """Return a layer for each wrapper and for the simulator, if all of them are known."""
    kinds = [type(each) for each in _inwards(env)]
    found = list(map(_layer, _inwards(env)))
    # Two wrappers of one class would write the same entries.
    return None if None in found or len({*kinds}) < len(kinds) else list(filter(None, found))


def is_game(layers: list[Layer] | None) -> bool:
    return bool(layers and layers[-1] is _GAME)


def save(env: gymnasium.Env, layers: list[Layer], quick: bool) -> Saved:
    saved: Saved = {}
    for layer, each in zip(layers, _inwards(env), strict=True):
        saved |= ({} if quick else layer.details(each)) | layer.save(each)
    return saved


def restore(env: gymnasium.Env, layers: list[Layer], saved: Saved) -> None:
    for layer, each in zip(layers, _inwards(env), strict=True):
        layer.restore(each, saved)


def _inwards(env: Any) -> Iterator[Any]:
    yield env
    while isinstance(env, gymnasium.Wrapper):
        yield (env := env.env)


def _layer(env: Any) -> Layer | None:
    """Our own wrappers name their layer as `restoring`."""
    home = type(env).__module__
    if home.startswith("rlsys.envs."):
        return getattr(env, "restoring", None)
    if home == "ale_py.env":
        return _GAME if isinstance(env.ale, Emulator) and not env.sound_obs else None
    return _PHYSICS if home.startswith("gymnasium.envs.mujoco.") else _WRAPPERS.get(type(env))
