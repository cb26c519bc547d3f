"""The archive and the route that a run holds."""

from rlsys.core.trees import tree_from_bytes
from rlsys.exploring.archive import Archive
from rlsys.exploring.route import VERSION, Route
from rlsys.store.run import Run

ARCHIVE_FILE, ROUTE_FILE = "route/archive.safetensors", "route/route.safetensors"


def archive_of(run: Run) -> Archive | None:
    """Return what it has explored, be it by way of training or before that."""
    if not run.learns:
        return Archive.from_tree(run.state().learned["archive"])
    return Archive.from_bytes(data) if (data := run.input(ARCHIVE_FILE)) else None


def route_of(run: Run) -> Route | None:
    """Return the route along which it trains."""
    return route_from(run.input(ROUTE_FILE))


def route_from(data: bytes | None) -> Route | None:
    return Route(**tree_from_bytes(data, "route", VERSION)) if data else None
