"""The global generators of Python, NumPy and torch, which users' code draws from unasked."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class Global(NamedTuple):
    seed: Callable[[int], Any]
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    #: The part of a state that any draw changes.
    mark: Callable[[Any], Any]


def global_generators() -> dict[str, Global]:
    """Return those of the libraries that are loaded."""
    legacy = np.random
    found = {
        "random": Global(random.seed, random.getstate, random.setstate, lambda state: state),
        "numpy": Global(
            legacy.seed, legacy.get_state, legacy.set_state, lambda state: (state[1][1], state[2])
        ),
    }
    if torch := sys.modules.get("torch"):
        own = torch.default_generator
        found["torch"] = Global(
            own.manual_seed, own.get_state, own.set_state, lambda state: state.numpy().tobytes()
        )
    return found


@contextmanager
def seeded_globals(seed: int) -> Iterator[dict[str, Global]]:
    """Seed them for a while. The calling program gets them back as they were."""
    generators = global_generators()
    before = [(generator, generator.get()) for generator in generators.values()]
    try:
        for generator in generators.values():
            generator.seed(seed % 2**32)
        yield generators
    finally:
        for generator, state in before:
            generator.set(state)


def with_seeded_globals(
    seed: int, action: Callable[[], T], adapt: Callable[[set[str]], bool] | None = None
) -> T:
    """Do something pure. It is done again if it loaded a library, which then was not seeded.

    Args:
        adapt: Told which generators were drawn from, it says whether to do it again.
    """
    while True:
        with seeded_globals(seed) as generators:
            marks = {name: g.mark(g.get()) for name, g in generators.items() if adapt}
            result = action()
            drawn = {
                name
                for name, mark in marks.items()
                if generators[name].mark(generators[name].get()) != mark
            }
        if not (adapt and adapt(drawn)) and len(generators) == len(global_generators()):
            return result
