"""`rlsys report`."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.report.page import write_report
from rlsys.store.folder import without_secrets

logger = logging.getLogger("rlsys")


def make_report(
    paths: str | Path | Iterable[str | Path],
    *,
    out: str | Path = "report.html",
    replays: bool = False,
) -> dict[str, Any]:
    """Write one page about runs, results or folders of them, if asked with each run's replay."""
    paths = [paths] if isinstance(paths, str | Path) else paths
    return write_report(paths, out, _replays_of if replays else None)


def _replays_of(runs: Sequence[str]) -> dict[str, bytes]:
    """Return a short GIF of each run, by its caption. One that can't be drawn is left out."""
    from rlsys.repro.portably import portably
    from rlsys.runtime.replaying import replay

    gifs = {}
    for run in runs:
        try:
            made = portably(replay)(run, frames=100, workers=0)
        except InputError as error:
            logger.warning(f"No replay of {without_secrets(run)}: {error}")
        else:
            gifs[made.caption] = made.movie
    return gifs
