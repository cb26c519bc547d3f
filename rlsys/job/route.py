"""The `[route]` section of a job file."""

from pydantic import Field

from rlsys.job.section import Section


class RouteConfig(Section):
    """Training along a route that exploring has found. A `language.goal` does so too."""

    archive: str | None = Field(
        default=None,
        min_length=1,
        description="The folder of an `rlsys explore` run, relative to the job file, or its URI. "
        "Without one, the job explores first.",
    )
    deed: str | None = Field(
        default=None,
        min_length=1,
        description="Where the route ends, exactly as `rlsys explore` lists it. By default the "
        "`language.goal`, or else the task's success, or else the best score.",
    )
    explore_steps: int = Field(
        default=500_000,
        ge=1,
        description="The most steps of exploring first, which `steps` does not count. It ends "
        "sooner if it stops finding cells, or for any deed but the best score at one and a half "
        "times what finding that took.",
    )
    stop_at_failures: float | None = Field(
        default=None,
        ge=0,
        description="Training also ends once the metric `route_failures` is at most this.",
    )
    scale: float = Field(default=0.2, ge=0, description="The bonus for each waypoint gained.")
    caution: float = Field(
        default=6.0,
        ge=0,
        description="Being lost costs two waypoints, and this many more times the chance of "
        "getting past that place. Getting past earns as many more times the chance of failing.",
    )
    patience: int = Field(
        default=60, ge=1, description="An episode fails after so many steps with no new waypoint."
    )
    span: int = Field(default=24, ge=1, description="An episode is cut after so many waypoints.")
