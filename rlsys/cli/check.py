"""`rlsys check`."""

from math import ceil
from typing import Annotated, Any

import typer

import rlsys
from rlsys.cli.options import JobArgument, Settings, overrides_of
from rlsys.cli.output import Json, emit
from rlsys.report.progress import duration


def command(
    job: JobArgument,
    settings: Settings = None,
    workers: Annotated[
        int | None, typer.Option(help="For how many workers to estimate. Default: as train.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a job's environment, and estimate the time and memory that training needs.

    Example: rlsys check cartpole --workers 2
    """
    from rlsys.envs.event_survey import survey_lines

    found = rlsys.check(job, overrides_of(settings), workers=workers)
    time, masked = duration(ceil(found["seconds"])), ", with masks" * found["masks"]
    lines = [
        f"{found['env']} observes {found['observations']} and takes {found['actions']}{masked}.",
        *(found["findings"] or ["The check found nothing wrong."]),
        f"Policy: {found['body']} with {found['weights']:,} weights, by {found['algorithm']}.",
        f"Step: {found['step_s'] * 1000:,.3g} ms in the simulator, "
        f"or {1 / found['step_s']:,.0f} steps a second on one core.",
        f"Time, roughly: {time} for {found['steps']:,} steps with --workers {found['workers']}, "
        f"limited by the {found['limit']}.",
        f"Memory: about {found['memory_bytes'] / 2**30:,.1f} GiB, "
        f"of {found['available_bytes'] / 2**30:,.1f} GiB free here.",
        *_buffer(found["buffer"]),
        f"Recommended algorithm: {found['recommended']}, because {found['recommended_because']}.",
        *found["suggestions"],
        *survey_lines(found["events"]),
    ]
    emit(found, "\n".join(lines), as_json)


def _buffer(needs: dict[str, Any] | None) -> list[str]:
    if not needs:
        return []
    return [
        f"Replay buffer: up to {needs['steps']:,} steps{', with hindsight' * needs['hindsight']}. "
        f"It will take about {needs['memory_bytes'] / 2**20:,.0f} MiB of that memory, and "
        f"{'at most ' * needs['compressed']}as much disk."
    ]
