"""Alternating a guided learner with an unguided one, in case the instruction misleads."""

from rlsys.algorithms.interface import Executor, LearnerHandle, Metrics, State, Wrapper
from rlsys.core.data import Parameters, plain_copy


class AlternatingLearners(Wrapper):
    """Each has its own weights and learner state. The guide's `Guidance` says whose turn it is.

    The state is that of the learner that has the run's policy: the guided one, until the other has
    "overtaken" it. Under "turns" are the "other" one's state, once it has one, the weights that
    both start from, and whether the guided one is "aside" in the next iteration.
    """

    def iterate(self, state: State, on: Executor) -> tuple[State, Metrics]:
        first = {"first": state["policy"], "other": None, "aside": False, "overtaken": False}
        turns, guidance = plain_copy(first) | state.pop("turns", {}), on.guidance
        # By whether each is the unguided one.
        states = {turns["overtaken"]: state, not turns["overtaken"]: turns["other"]}
        if unguided := turns["aside"]:
            on.learner = LearnerHandle("unguided", turns["first"])
            on.guidance = guidance._replace(weight=0.0)
        states[unguided], metrics = self.inner.iterate(states[unguided], on)
        if unguided and not turns["overtaken"]:
            metrics = {**metrics, "unguided_turn": 1}
        if guidance.aside and states[True] is None:
            states[True] = self.inner.first_state(turns["first"])
        overtaken = guidance.overtaken
        turns |= {"other": states[not overtaken], "aside": guidance.aside, "overtaken": overtaken}
        return {**states[overtaken], "turns": turns}, metrics

    def player(self, state: State) -> Parameters:
        turns = state.get("turns")
        other_plays = turns and turns["aside"] != turns["overtaken"]
        return self.inner.player(turns["other"] if turns and other_plays else state)
