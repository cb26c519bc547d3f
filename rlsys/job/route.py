"""The `[route]` section of a job file."""

from pydantic import Field

from rlsys.job.section import Section


class RouteConfig(Section):
    """A start-state curriculum along a route that exploring found. `language.goal` also uses it."""

    archive: str | None = Field(
        default=None,
        min_length=1,
        description="Archive to follow: the folder of an `rlsys explore` run, relative to the job "
        "file, or its URI. Without one, the job explores first.",
    )
    deed: str | None = Field(
        default=None,
        min_length=1,
        description="The deed at which the route ends, exactly as `rlsys explore` lists it. By "
        "default the `language.goal`, or else the task's success, or else the best score.",
    )
    explore_steps: int = Field(
        default=500_000,
        ge=1,
        description="Step budget for exploring before training, which `steps` does not count. "
        "Exploring ends sooner if it stops finding cells, or, for any deed but the best score, at "
        "1.5 times the steps that finding the deed took.",
    )
    stop_at_failures: float | None = Field(
        default=None,
        ge=0,
        description="Early stopping once the metric `route_failures` is at most this.",
    )
    scale: float = Field(default=0.2, ge=0, description="Shaping reward for each waypoint gained.")
    caution: float = Field(
        default=6.0,
        ge=0,
        description="Weight of a waypoint's difficulty. Being lost costs 2 waypoints, plus this "
        "weight times the rate of getting past that place. Getting past earns 1, plus this weight "
        "times the rate of failing there.",
    )
    patience: int = Field(
        default=60, ge=1, description="Steps without a new waypoint after which an episode fails."
    )
    span: int = Field(
        default=24, ge=1, description="Waypoints gained after which an episode is truncated."
    )
