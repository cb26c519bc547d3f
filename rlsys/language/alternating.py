"""Two learners in one state: the guided one, and one that has never heard the guidance.

One has the state's usual keys, and so is the run's policy. The other lies on its "shelf".
"""

from rlsys.algorithms.interface import Algorithm, State
from rlsys.sampling.guide import Guidance

# "first" has the weights that guided training began with. "aside" says that the unguided learner
# plays next, and "swapped" that it has the usual keys.
_COMMON = frozenset({"first", "shelf", "aside", "swapped", "waiting", "places", "seeking"})


def in_turn(state: State) -> State:
    """Return the state as the learner that plays next has it."""
    return _showing(state, state.get("aside", False))


def heeded_in(state: State, guidance: Guidance) -> Guidance:
    return guidance._replace(weight=0.0) if state.get("aside") else guidance


def after_turn(algorithm: Algorithm, state: State, guidance: Guidance) -> State:
    """Say who plays next. The run's policy stays the guided one until the other does better."""
    if state.get("first") is None or not (guidance.aside or "shelf" in state):
        return state
    shelf = state.get("shelf") or _own(algorithm.first_state(state["first"]))
    return _showing({**state, "shelf": shelf, "aside": guidance.aside}, guidance.overtaken)


def _showing(state: State, unguided: bool) -> State:
    if unguided == state.get("swapped", False):
        return state
    common = {key: value for key, value in state.items() if key in _COMMON}
    return {**state["shelf"], **common, "shelf": _own(state), "swapped": unguided}


def _own(state: State) -> State:
    return {key: value for key, value in state.items() if key not in _COMMON}
