"""The keys of exploring."""

from pydantic import Field

from rlsys.algorithms.interface import AlgorithmConfig


class ExploreConfig(AlgorithmConfig):
    """Return to cells of an archive, and play at random from there. `rlsys explore` sets it."""

    patience: int = Field(
        default=20, ge=1, description="A try ends after so many steps that improve nothing."
    )
    repeat: float = Field(
        default=0.85,
        ge=0,
        lt=1,
        description="The chance that a step repeats the last action. With default cells, in half "
        "of the tries.",
    )
    bins: int | None = Field(
        default=None,
        ge=2,
        le=100_000,
        description="Where the environment names no cells: the bins of each number in an "
        "observation, and the shades of a picture. By default 2 to 32 bins, and 8 shades.",
    )
