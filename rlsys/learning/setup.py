"""What the driver resolves once, and every worker and the learner are given."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlsys.envs.recipe import EnvRecipe
from rlsys.job.schema import Job
from rlsys.policies.spec import PolicySpec

if TYPE_CHECKING:
    from rlsys.language.reward import LanguageReward


@dataclass(frozen=True)
class Setup:
    job: Job
    recipe: EnvRecipe
    policy: PolicySpec
    language: "LanguageReward | None"
