"""How `env.curriculum` plugs into training."""

from collections.abc import Mapping
from functools import cached_property

from rlsys.core.errors import InputError
from rlsys.core.global_rngs import seeded_globals
from rlsys.core.scenarios import Purpose, Scenario
from rlsys.curriculum.guide import Curriculum
from rlsys.envs.raised_at import raised_at
from rlsys.job.schema import no_policy
from rlsys.training.features import Feature
from rlsys.training.setup import Setup


class CurriculumFeature(Feature):
    def check(self) -> None:
        """Ask for the first options, and reset the environment with them."""
        job, env = self.prepared.job, self.prepared.env
        if not self.prepared.setup.kind.learns:
            raise no_policy(job.algorithm.name, "Remove env.curriculum.")
        if job.routed:
            raise _two_choose_starts()
        env.reset_options = options = self._curriculum.starts(self._curriculum.first_state())[0]
        seed = Scenario(job.seed, Purpose.PROBE, 0).reset_seed
        try:
            with seeded_globals(seed):
                env.reset([seed] * env.agents, env.horizon)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The environment's reset() raised {error!r:.200} for the curriculum's first "
                f"options, {options!r:.200}. Have it take them as options=.{raised_at(error)}"
            ) from error
        finally:
            env.reset_options = None

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        if setup.task.guide and setup.task.guide.chooses_starts:
            raise _two_choose_starts()
        return setup.with_guide(self._curriculum)

    @cached_property
    def _curriculum(self) -> Curriculum:
        job = self.prepared.job
        return Curriculum(str(job.env.curriculum), job.folder, job.seed, job.rollout.lag)


def _two_choose_starts() -> InputError:
    return InputError(
        "A route and env.curriculum cannot both choose how episodes start. Remove one of them."
    )
