"""A worker and learner that dawdles, and dies on cue."""

import os
import random
import signal
import time
from contextlib import suppress

import rlsys
from rlsys.training.worker import TrainingWorker


class Saboteur(TrainingWorker):
    """The first process to find a file with the name of its method takes that file and dies."""

    def __init__(self, cues, setup):
        super().__init__(setup)
        self._cues = cues

    def call(self, call, item):
        time.sleep(random.SystemRandom().uniform(0, 0.005))
        return self._unless("call", super().call(call, item))

    def merge(self, *arguments):
        return self._unless("merge", super().merge(*arguments))

    def learn(self, *arguments):
        return self._unless("learn", super().learn(*arguments))

    def save_learner(self, *arguments):
        return self._unless("save_learner", super().save_learner(*arguments))

    def _unless(self, cue, result):
        with suppress(FileNotFoundError):
            (self._cues / cue).unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return result


class Overflowing(rlsys.Algorithm):
    """Its third update always raises, in whichever process has the learner's state."""

    def new_learner(self, parameters):
        return {"updates": 0}

    def iterate(self, state, on):
        return state, {"updates": on.learn(self.update, on.learner)}

    def update(self, learner):
        learner["updates"] += 1
        if learner["updates"] == 3:
            raise OverflowError("the buffer is full")
        return learner["updates"]
