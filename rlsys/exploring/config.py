"""The keys of exploring."""

from pydantic import Field

from rlsys.algorithms import AlgorithmConfig


class ExploreConfig(AlgorithmConfig):
    """Go-Explore: return to an archived cell, and act at random. `rlsys explore` selects it."""

    patience: int = Field(
        default=20,
        ge=1,
        description="Steps that improve nothing in the archive after which a random rollout ends.",
    )
    repeat: float = Field(
        default=0.85,
        ge=0,
        lt=1,
        description="Action repeat probability of the random rollouts. With default cells, half "
        "of the rollouts repeat no action.",
    )
    bins: int | None = Field(
        default=None,
        ge=2,
        le=100_000,
        description="Fixes the default cells: the bins of each number within its declared bounds, "
        "and the grey levels of an image. By default the cells adapt to what is seen.",
    )
