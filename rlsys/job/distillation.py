"""The `[distillation]` section of a job file."""

from typing import Any

from pydantic import Field

from rlsys.job.section import Section


class DistillationConfig(Section):
    """Learning from a teacher. It also happens if the weights of `--init-from` do not fit."""

    steps: int = Field(
        default=50_000,
        ge=1,
        description="Steps of distillation before the job's own algorithm starts, which `steps` "
        'does not count. With `algorithm.name = "distillation"`, `steps` applies instead.',
    )
    teacher: str | None = Field(
        default=None,
        min_length=1,
        description="A job that trains the teacher first, unless `--init-from` names one: a "
        "shipped name, or a file relative to this one. It gets this job's `seed`, `[runtime]`, "
        "`[language]` and `[route]`, and the student does without the last two.",
    )
    overrides: dict[str, Any] = Field(
        default={}, description="Other keys for the teacher's job, such as `steps`."
    )
