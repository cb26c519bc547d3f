"""The archive and the route that a run holds."""

from rlsys import migrations
from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.exploring.archive import Archive
from rlsys.exploring.route import Route
from rlsys.job.schema import Job
from rlsys.sampling.players import Routes
from rlsys.store.manifest import MANIFESTS, STAGES, tagged
from rlsys.store.run import Run, split_checkpoint

ROUTE_FILE, STAGE = "route/route.safetensors", "exploring"


def archive_of(run: Run) -> Archive | None:
    """Return what it has explored, be it by way of training or before that."""
    if not run.learns:
        return Archive.from_tree(run.state().learned["archive"])
    if tagged(stage := run.folder.below(f"{STAGES}/{STAGE}"), MANIFESTS):
        return archive_of(Run.open(stage.location))
    return Archive.from_bytes(data) if (data := run.input(migrations.ARCHIVE_INPUT)) else None


def route_of(run: Run) -> Route | None:
    """Return the route along which it trains."""
    return route_from(run.input(ROUTE_FILE))


def route_from(data: bytes | None) -> Route | None:
    return Route.from_bytes(data) if data else None


def routes_player(name: str, run: Run, job: Job) -> Routes:
    """The best route comes first, and then the others from the longest down."""
    archive, wanted = archive_of(run), job.route and job.route.deed
    assert archive is not None
    if split_checkpoint(name)[1] != "last":
        raise InputError(
            f"{name} names a checkpoint, but an archive is always its last. Drop the @."
        )
    if job.env.id != run.job.env.id:
        raise InputError(f"The routes of {name} are for {run.job.env.id}. Drop --job.")
    deeds = [deed for deed, _ in archive.by_length()[::-1]]
    deeds.sort(key=lambda deed: deed != archive.default_deed)
    if not deeds:
        raise InputError(f"{name} has no route yet. Explore for more steps, with --resume.")
    if wanted and wanted not in deeds:
        raise InputError(f"{name} has no route for {wanted!r}. It has: {'; '.join(deeds)}.")
    paths = dict.fromkeys(archive.deeds[deed] for deed in ([wanted] if wanted else deeds))
    kind = Actions(run.specs()[0].action_space).dtype
    return Routes(name, archive.seed, [archive.actions_of(path).astype(kind) for path in paths])
