"""Whether a game is competitive, and what its teams are, from the job or from random play."""

from collections.abc import Iterator

import numpy as np

from rlsys.agents.roster import Agents, Roster, matching
from rlsys.core.errors import InputError
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.batch import BatchEnv
from rlsys.envs.raised_at import raised_at
from rlsys.job.agents import AgentsConfig
from rlsys.policies.scripted import RandomController
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.rollout import roll_out

# Rounds of games are played, each game for a limited number of steps, until there are enough games
# or steps. While no return has varied, there may be several times as many.
_ROUND, _HORIZON, _GAMES, _STEPS, _PATIENCE = 8, 1000, 64, 4000, 4


def teams_of(config: AgentsConfig, roster: Roster, env: BatchEnv) -> list[Agents]:
    """Return the teams of the agents that are not fixed, or none unless they compete."""
    free, names = roster.free, list(roster.names)
    if config.competitive is False or (len(free) < 2 and not config.competitive):
        return []
    if config.teams is not None:
        teams = [
            tuple(sorted({n for name in team for n in matching(name, names, "agents.teams")}))
            for team in config.teams
        ]
        teams = list(filter(None, (tuple(n for n in team if n in free) for team in teams)))
        if sorted(agent for team in teams for agent in team) != list(free):
            raise InputError(
                "agents.teams must put each agent that is not fixed in one team. Those are "
                f"{', '.join(names[agent] for agent in free)}."
            )
    elif len(free) <= 2 and config.competitive:
        teams = [(agent,) for agent in free]
    else:
        returns = _random_returns(env, free)
        equal = (returns[:, :, None] == returns[:, None]).all(axis=0)
        of_teams = returns[:, np.unique(equal.argmax(axis=1))]
        if not (config.competitive or cancel(returns) or cancel(of_teams)):
            return []
        teams = list(dict.fromkeys(tuple(np.array(free)[row].tolist()) for row in equal))
    if len(teams) < 2:
        raise InputError(
            "A competitive game needs two teams that are not fixed. List them in agents.teams, or "
            "set agents.competitive = false."
        )
    return teams


def cancel(returns: np.ndarray) -> bool:
    """Whether what some agents gain in [games, agents] returns is mostly what others lose."""
    changes = returns - returns[:1]  # The variance of a constant is then exactly 0.
    return len(returns) > 1 and bool(changes.sum(axis=1).var() < changes.var(axis=0).sum() / 2)


def _random_returns(env: BatchEnv, agents: Agents) -> np.ndarray:
    returns, steps = np.zeros((0, len(agents))), 0
    for played in _random_rounds(env):
        if played.by_agent is not None:
            returns = np.vstack([returns, np.nan_to_num(played.by_agent[:, agents])])
        steps += int(played.lengths.sum())
        varied = len(np.unique(returns, axis=0)) > 1
        alike = (returns == returns[:, :1]).all()
        opposed = len(agents) == 2 and len(np.unique(returns.sum(axis=1))) == 1
        done = max(len(returns) / _GAMES, steps / _STEPS)
        if (varied and (alike or opposed)) or done >= (1 if varied else _PATIENCE):
            break
    return returns


def _random_rounds(env: BatchEnv) -> Iterator[Episodes]:
    """The scenarios are the same for every job, so all seeds of an experiment get one answer."""
    controller, horizon = RandomController(env.action_space), min(env.horizon, _HORIZON)
    for first in range(0, _GAMES * _PATIENCE, _ROUND):
        scenarios = Shard(0, Purpose.PROBE, first, _ROUND).scenarios()
        try:
            played = roll_out(env, controller, scenarios, horizon, keep_observations=False)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"In random play, which shows whether it is competitive, the game raised "
                f"{error!r:.200}. Fix that, or set agents.competitive.{raised_at(error)}"
            ) from error
        yield Episodes.of(played)
