"""The players that `agents.fixed` names. A run stores the weights of those that are runs."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from rlsys.agents.roster import Roster
from rlsys.core.errors import InputError
from rlsys.core.files import what_is
from rlsys.sampling.players import Learned, Scripted
from rlsys.store.checkpoint import policies_from_bytes
from rlsys.store.folder import is_uri, without_secrets
from rlsys.store.run import Run, split_checkpoint


def stored_files(roster: Roster, folder: Path, known: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return a policy file for each run that is named. One that is `known` is not read."""
    runs = {_file(source): source for source in roster.fixed.values() if _is_run(source)}
    return {name: known.get(name) or _read(source, folder) for name, source in runs.items()}


def fixed_players(
    roster: Roster, folder: Path, files: Mapping[str, bytes]
) -> dict[str, Learned | Scripted]:
    def player(policy: str, source: str) -> Learned | Scripted:
        if not _is_run(source):
            return Scripted(source, folder)
        stored = Learned.of(
            without_secrets(source), policies_from_bytes(files[_file(source)], folder)
        )
        return stored.playing(roster.names[roster.agents_of(policy)[0]], or_any=True)

    return {policy: player(policy, source) for policy, source in roster.fixed.items()}


def _is_run(source: str) -> bool:
    return source != "random" and (":" not in source or "/" in source)


def _file(source: str) -> str:
    return f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.safetensors"


def _read(source: str, folder: Path) -> bytes:
    location, which = split_checkpoint(source)
    places = (
        [location] if is_uri(location) else [str(folder / Path(location).expanduser()), location]
    )
    if (found := next((each for each in places if is_uri(each) or what_is(each)), None)) is None:
        raise InputError(
            f"agents.fixed names {source}, but there is no such run. Give a run's folder, "
            "module:function or random."
        )
    return Run.open(found).policy_file(which)
