"""When a run has a teacher, and the stages that come before its own training."""

import logging
from collections.abc import Mapping
from contextlib import closing

from gymnasium import Space

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.envs.spaces import outline
from rlsys.job.distillation import DistillationConfig
from rlsys.job.load import dotted, load_job
from rlsys.job.schema import Job
from rlsys.store.folder import without_secrets
from rlsys.store.run import Run, split_checkpoint
from rlsys.training.catalog import name_of
from rlsys.training.features import Feature, Stages, stage_job, success_deed
from rlsys.training.preparation import Preparation
from rlsys.training.setup import Setup

logger = logging.getLogger("rlsys")

NAME = "distillation"
_DEED_FILE = "teacher/deed.txt"


class DistillationFeature(Feature):
    """Every run loads this class, so it imports the teacher's code only on use."""

    #: The teacher's run, with its files, or else the job that is to train it.
    _source = ""
    _files: Mapping[str, bytes] = {}
    _teacher_job: Job | None = None
    _deed: str | None = None

    def check(self) -> None:
        job = self.prepared.job
        source = self.prepared.source
        if not self._wanted or source or (source is None and not job.teacher):
            return
        if not job.teacher:
            raise InputError(
                "Distillation needs a teacher. Give its run with --init-from, or a job that trains "
                "it as distillation.teacher."
            )
        self._teacher_job = _teacher_job(job)
        with closing(Preparation(self._teacher_job)) as teacher:
            teacher.start_from()
            self._require_same_actions(teacher.env.action_space)
        self._require_student()

    def reads(self, source: str) -> bool:
        """It takes a run whose weights do not fit, if it has one agent with these actions."""
        from rlsys.cloning.demonstrations import is_dataset

        if is_dataset(source):
            if self._wanted:
                raise InputError("A dataset is no teacher. Give a run, or do without distillation.")
            return False
        env, (folder, checkpoint) = self.prepared.env, split_checkpoint(source)
        run = Run.open(folder)
        specs = [spec for spec, _ in run.policies(checkpoint).values()]
        able = env.agents == len(specs) == 1 and not specs[0].agents
        if self._wanted and not able:
            raise InputError("Distillation is for one agent. Start from a run's weights instead.")
        if self._wanted:
            self._require_same_actions(specs[0].action_space)
            return True
        alike = outline(specs[0].action_space) == outline(env.action_space)
        return (
            able
            and alike
            and self.prepared.setup.kind.learns
            and not self.prepared.fits(source, run)
        )

    def first_parameters(self, source: str) -> Parameters:
        from rlsys.distillation.teacher import Teacher

        prepared, (folder, checkpoint) = self.prepared, split_checkpoint(source)
        self._require_student()
        self._source, self._files = source, Teacher.files(run := Run.open(folder), checkpoint)
        self._deed = success_deed(run)
        teacher = Teacher.from_files(self._files, prepared.job.folder)
        teacher.require_same_task(prepared.setup.task.env_factory)
        return prepared.parameters

    def resolve(self, workers: int, stages: Stages) -> dict[str, bytes]:
        prepared = self.prepared
        if self._teacher_job:
            logger.info("Training the teacher.")
            self.first_parameters(stages.run("teacher", self._teacher_job).folder.location)
        deed = {_DEED_FILE: self._deed.encode()} if self._deed else {}
        if not self._source or name_of(prepared.job) == NAME:
            return {**self._files, **deed}
        job = _distilling(prepared.job)
        logger.info(f"Distilling {without_secrets(self._source)} for {job.steps:,} steps first.")
        prepared.take_over(stages.run(NAME, job, init_from=self._source))
        return deed

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        if name_of(job := self.prepared.job) != NAME:
            return setup
        from rlsys.distillation.teacher import Teacher, Teaching

        teacher = Teacher.from_files(files, job.folder)
        return setup.with_guide(Teaching(teacher, job.algorithm.settings["teacher_share"]))

    @staticmethod
    def success_deed(run: Run) -> str | None:
        """A student's evaluation ends at the deed that its teacher was trained for."""
        deed = run.input(_DEED_FILE)
        return deed.decode() if deed else None

    @property
    def _wanted(self) -> bool:
        return bool(self.prepared.job.distillation) or name_of(self.prepared.job) == NAME

    def _require_student(self) -> None:
        if name_of(self.prepared.job) != NAME:
            Preparation(_distilling(self.prepared.job)).close()

    def _require_same_actions(self, teachers: Space) -> None:
        if (theirs := outline(teachers)) != (own := outline(self.prepared.env.action_space)):
            raise InputError(
                f"The spaces don't match: the teacher has {theirs} actions, and the student {own}. "
                "Give both the same."
            )


def _teacher_job(job: Job) -> Job:
    config = job.distillation
    assert config and config.teacher
    given = job.model_dump(include={"language", "route", "runtime"}, exclude_defaults=True)
    keys = {**dict(dotted(given)), "seed": job.seed, **dict(dotted(config.overrides))}
    file = job.folder / config.teacher
    teacher = load_job(file if file.is_file() else config.teacher, keys)
    if teacher.teacher:
        raise InputError(
            f"The teacher's job {config.teacher} has a distillation.teacher of its own. Train it "
            "first, and give its run with --init-from."
        )
    return teacher


def _distilling(job: Job) -> Job:
    """Return the job of the stage before another algorithm."""
    tables = job.model_dump(include={"policy": True, "rollout": {"horizon", "non_finite"}})
    steps = (job.distillation or DistillationConfig()).steps
    return stage_job(job, **tables, steps=steps, algorithm={"name": NAME})
