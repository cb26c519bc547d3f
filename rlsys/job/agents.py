"""The `[agents]` section of a job file."""

from typing import Annotated

from pydantic import Field

from rlsys.job.section import Section

_PolicyId = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]


class AgentsConfig(Section):
    """Who plays a PettingZoo game, and against whom they train."""

    share: bool = Field(
        default=True,
        description="Parameter sharing: agents with the same spaces share one policy. With false, "
        "each agent that `policies` does not name has its own.",
    )
    policies: dict[str, _PolicyId] = Field(
        default={},
        description='Policy mapping, from agents to policy ids, as in `{ "hunter_*" = "pack" }`. A '
        "name may have the wildcards `*` and `?` (`policy_mapping_fn` in RLlib).",
    )
    fixed: dict[str, Annotated[str, Field(min_length=1)]] = Field(
        default={},
        description="Policies that are not trained: from a policy id or an agent's name to "
        "`random`, `module:function`, or a run's folder, whose weights the new run stores.",
    )
    central_critic: bool = Field(
        default=False,
        description="MAPPO: PPO's critic also reads the game's `state()`, or else all agents' "
        "observations. The policies still act on their own observations alone.",
    )
    competitive: bool | None = Field(
        default=None,
        description="Whether the agents play against each other. By default they do if, in random "
        "play, the variance of the agents' or the teams' summed returns is under half the sum of "
        "their variances.",
    )
    teams: list[Annotated[list[str], Field(min_length=1)]] | None = Field(
        default=None,
        description="The sides of a competitive game, as lists of agents. By default, agents whose "
        "returns are equal in every game of random play are a team.",
    )
    opponents: int = Field(
        default=8,
        ge=0,
        le=64,
        description="Size of the opponent pool in a competitive game: how many earlier policies "
        "are kept to train against. With 0, the present policy plays only itself.",
    )
    snapshot_steps: int = Field(
        default=8192,
        ge=1,
        description="The policy joins the opponent pool whenever the run has grown by 8%, and by "
        "at least this many steps.",
    )
    magnet: float = Field(
        default=0.3,
        ge=0,
        description="With an opponent pool and PPO: the coefficient of a KL penalty towards a "
        "moving average of the policy, which keeps self-play from circling. 0 turns it off.",
    )
    averaging: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="With an opponent pool and PPO: the run's policy is a moving average of the "
        "trained one, over about this share of the steps so far. With 0 it is the latest.",
    )
