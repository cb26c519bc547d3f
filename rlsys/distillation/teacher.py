"""The teacher, whose own environment is stepped beside the student's."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Scenario, Stream, stream
from rlsys.core.versions import require_version
from rlsys.envs.batch import BatchEnv, Step
from rlsys.envs.batch_wrapper import BatchWrapper
from rlsys.envs.factory import EnvFactory
from rlsys.migrations import stored_job
from rlsys.policies.policy import Policy
from rlsys.policies.scripted import RandomController
from rlsys.policies.spec import PolicySpec
from rlsys.repro.env_check import checked
from rlsys.sampling.guide import Guide
from rlsys.sampling.rollout import roll_out
from rlsys.store.checkpoint import policies_from_bytes
from rlsys.store.run import Run

VERSION = 1
POLICY_FILE, JOB_FILE = "teacher/policy.safetensors", "teacher/job.json"
#: The entry of `info` with the teacher's action for the observation before the step.
LABEL = "teacher_action"
# The episodes and the steps of random play in which the two environments are compared at first.
_TRIAL_EPISODES, _TRIAL_STEPS = 2, 200


@dataclass(frozen=True)
class Teacher:
    spec: PolicySpec
    parameters: Parameters
    env_factory: EnvFactory
    #: Whether it samples its actions, as it does where its job is evaluated so.
    samples: bool

    @staticmethod
    def files(run: Run, checkpoint: str) -> dict[str, bytes]:
        job = {"version": VERSION, "job": run.content["job"], "folder": run.content["job_folder"]}
        return {POLICY_FILE: run.policy_file(checkpoint), JOB_FILE: json.dumps(job).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], beside: Path) -> Self:
        """Args: `beside` is where its modules are looked for, if its own folder is gone."""
        stored = json.loads(files[JOB_FILE])
        require_version("teacher", stored["version"], VERSION)
        folder = own if (own := Path(stored["folder"])).is_dir() else beside
        job = stored_job(stored["job"], folder)
        ((spec, parameters),) = policies_from_bytes(files[POLICY_FILE], folder).values()
        env_factory = checked(EnvFactory.of(job.env, folder))
        return cls(spec, parameters, env_factory, job.evaluation.actions == "sampled")

    def require_same_task(self, student: EnvFactory) -> None:
        if any(f.exclusive or f.native_vector for f in (student, self.env_factory)):
            raise InputError(
                "Distillation steps each of the student's episodes beside one of the teacher's, "
                "which an exclusive environment or a native vector cannot do. Give this job the "
                "teacher's observations and [policy], to start from its weights."
            )
        scenarios = [Scenario(0, Purpose.PROBE, number) for number in range(_TRIAL_EPISODES)]
        with closing(PairedEnv(student.build(), self, 0)) as env:
            steps = min(env.horizon, _TRIAL_STEPS)
            roll_out(env, RandomController(env.action_space), scenarios, steps)


@dataclass(frozen=True)
class Teaching(Guide):
    teacher: Teacher
    #: As `PairedEnv` takes it.
    share: float

    def first_state(self) -> dict[str, Any]:
        return {}

    def training_env(self, env: BatchEnv) -> BatchEnv:
        return PairedEnv(env, self.teacher, self.share)


class PairedEnv(BatchWrapper):
    """Gives the student's observations, and what the teacher would have done on its own.

    Args:
        share: That of the episodes whose first steps, a random number of them, the teacher plays.
    """

    def __init__(self, env: BatchEnv, teacher: Teacher, share: float) -> None:
        super().__init__(env)
        self.divisible = False  # The teacher, too, must always run on a shard's full shape.
        self._theirs, self._share = teacher.env_factory.build(), share
        self._policy = Policy(teacher.spec, greedy=not teacher.samples)
        self._policy.load(teacher.parameters)

    def prepare(self, count: int, horizon: int, detail: bool) -> None:
        self.env.prepare(count, horizon, False)
        self._theirs.prepare(count, horizon, False)
        self._policy.prepare(count, horizon)
        self._blank = {name: array[0].copy() for name, array in self._policy.memory.items()}
        self._seen: list[Any] = [None] * count
        self._horizon, (self._t, self._lead) = horizon, np.zeros((2, count), int)

    def restart(self, rows: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        for name, array in self._policy.memory.items():
            array[rows] = self._blank[name]
        self._policy.seek(rows, [Scenario(seed, Purpose.PROBE, 0) for seed in seeds])
        self._saw(self._theirs.restart(rows, seeds), rows)
        chance, length = np.array([stream(seed, Stream.START, 1).random(2) for seed in seeds]).T
        self._t[rows], self._lead[rows] = 0, (chance < self._share) * length * self._horizon
        return super().restart(rows, seeds)

    def step(self, actions: np.ndarray, live: np.ndarray) -> Step:
        features = self._policy.sense(np.stack([self._seen[row] for row in live]), live)
        labels = self._policy.choose(features, live, self._theirs.masks(live)).actions
        actions, leading = actions.copy(), self._t[live] < self._lead[live]
        actions[leading] = labels[leading]
        self._policy.acted(actions, live)
        self._t[live] += 1
        step, theirs = self.env.step(actions, live), self._theirs.step(actions, live)
        self._require_alike(step, theirs, live)
        self._saw(theirs.observations, live)
        return step._replace(info=step.info | {LABEL: labels})

    def isolate(self, generators: set[str]) -> bool:
        return self.env.isolate(generators) | self._theirs.isolate(generators)

    def close(self) -> None:
        self._theirs.close()
        super().close()

    def _saw(self, observations: np.ndarray, rows: np.ndarray) -> None:
        for row, observation in zip(rows.tolist(), observations, strict=True):
            self._seen[row] = observation

    def _require_alike(self, own: Step, theirs: Step, live: np.ndarray) -> None:
        pairs = {
            "reward": (own.rewards, theirs.rewards),
            "end": (own.terminated, theirs.terminated),
        }
        if self.event_names and self.event_names == self._theirs.event_names:
            pairs["events"] = own.info["events"], theirs.info["events"]
        for what, (a, b) in pairs.items():
            if not np.array_equal(a, b, equal_nan=True):
                at = np.argwhere(a != b)[0][0]
                raise InputError(
                    "The teacher's environment and the student's diverge under the same seed and "
                    f"actions: on step {self._t[live[at]]} the {what} is {b[at]} for the teacher "
                    f"and {a[at]} for the student. They may differ only in what is observed, and "
                    "noise on observations needs a random generator of its own."
                )
