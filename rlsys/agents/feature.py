"""How games of several agents plug into training."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlsys.agents.fixed import fixed_players, stored_files
from rlsys.agents.rivalry import teams_of
from rlsys.agents.roster import Roster
from rlsys.agents.view import Part, View
from rlsys.algorithms.interface import Algorithm
from rlsys.core.errors import InputError
from rlsys.envs.batch import BatchEnv
from rlsys.envs.game_layout import STATE
from rlsys.job.agents import AgentsConfig
from rlsys.job.load import with_defaults
from rlsys.job.schema import Job
from rlsys.sampling.players import Scripted
from rlsys.training.catalog import name_of
from rlsys.training.features import Feature, Stages
from rlsys.training.setup import Setup

logger = logging.getLogger("rlsys")


class AgentsFeature(Feature):
    """One shared policy that plays only itself needs nothing of this, and suits any algorithm."""

    #: The weights of fixed runs, once `check` has read them.
    _files: Mapping[str, bytes] = {}

    @staticmethod
    def completed(job: Job, env: BatchEnv, kind: type[Algorithm]) -> Job:
        config = job.agents or AgentsConfig()
        if env.agents == 1:
            if config.model_copy(update={"opponents": 0}) != AgentsConfig(opponents=0):
                raise InputError(f"{job.env.id} has one agent. Remove [agents].")
            return job
        roster = Roster.of(config, env.layout)
        if not (config.opponents and kind.learns):
            return job
        teams = teams_of(config, roster, env)
        names = [[roster.names[agent] for agent in team] for team in teams]
        job = with_defaults(job, {"agents": {"competitive": bool(teams), "teams": names or None}})
        if not (_has_pool(job, kind) and name_of(job) == "ppo"):
            return job
        from rlsys.agents.self_play import with_self_play_defaults

        return with_self_play_defaults(job, kind, env.observation_space)

    @staticmethod
    def views(job: Job, env: BatchEnv, kind: type[Algorithm]) -> dict[str, Any] | None:
        if env.agents == 1:
            return None
        config = job.agents or AgentsConfig()
        roster = Roster.of(config, env.layout)
        needs = {
            "several policies": len(roster.learned) > 1,
            "agents.fixed": roster.fixed,
            "agents.central_critic": config.central_critic,
            "an opponent pool (agents.opponents)": _has_pool(job, kind),
        }
        if (need := next((name for name in needs if needs[name]), None)) is None:
            return None
        if config.central_critic and name_of(job) != "ppo":
            raise InputError(
                'agents.central_critic is PPO\'s. Remove it, or use algorithm.name = "ppo".'
            )
        if not kind.uses_lanes:
            raise InputError(
                f'{name_of(job)} cannot train a game with {need}. Set algorithm.name = "ppo".'
            )
        if job.shaped or job.route:
            raise InputError(f"A game with {need} takes no [language] or [route]. Remove that.")
        return {policy: View(env, roster.agents_of(policy)) for policy in roster.learned}

    @staticmethod
    def composed(job: Job, env: BatchEnv, setup: Setup) -> Setup:
        from rlsys.agents.algorithm import MultiAgent, MultiAgentConfig
        from rlsys.agents.sampler import Players

        config, state = job.agents or AgentsConfig(), None
        roster = Roster.of(config, env.layout)
        teams = teams_of(config, roster, env) if _has_pool(job, setup.kind) else []
        if config.central_critic:
            setup = setup.with_task(env_factory=replace(setup.task.env_factory, with_state=True))
            (env := setup.task.env_factory.build()).close()
            whole: Any = env.observation_space
            state = Part(whole, STATE), whole[STATE].shape[0]
        views = {policy: View(env, roster.agents_of(policy)) for policy in roster.policies}
        # Until `attach`, random play stands in for the fixed players.
        fixed = dict.fromkeys(roster.fixed, Scripted("random", job.folder))
        players = Players(
            roster, env.action_space, views, fixed, teams, config.opponents * bool(teams)
        )
        own: Any = MultiAgentConfig(setup.kind, setup.config, config, players, state)
        return replace(setup, kind=MultiAgent, config=own)

    def check(self) -> None:
        prepared = self.prepared
        job, config = prepared.job, prepared.job.agents
        if players := getattr(prepared.setup.config, "players", None):
            self._files = stored_files(players.roster, job.folder, {})
            for policy, player in fixed_players(players.roster, job.folder, self._files).items():
                player.build(players.views[policy], job.env.id, False)
        elif config and config.competitive and config.opponents:
            logger.warning(
                f"{job.algorithm.name} has no opponent pool, so in this competitive game its "
                "return says nothing of what it learns. Judge it with `rlsys compare RUN random`, "
                "or use ppo."
            )

    def require_memory(self) -> None:
        prepared: Any = self.prepared
        config = prepared.setup.config
        if hasattr(config, "players") and config.kind.off_policy:
            prepared.algorithm.require_memory(prepared.parameters, prepared.env, prepared.job.steps)

    def resolve(self, workers: int, stages: Stages) -> dict[str, bytes]:
        return {f"agents/{name}": data for name, data in self._files.items()}

    def attach(self, setup: Setup, files: Mapping[str, bytes]) -> Setup:
        config: Any = setup.config
        if not hasattr(config, "players"):
            return setup
        own = {name.removeprefix("agents/"): data for name, data in files.items()}
        fixed = fixed_players(config.players.roster, self.prepared.job.folder, own)
        return replace(setup, config=replace(config, players=replace(config.players, fixed=fixed)))


def _has_pool(job: Job, kind: type[Algorithm]) -> bool:
    return bool(job.agents and job.agents.competitive and job.agents.opponents and kind.uses_lanes)
