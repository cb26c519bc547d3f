"""The driver's side of lanes: their places, and the action logs that workers fetch to rebuild."""

from collections.abc import Sequence
from typing import Any

from rlsys.core.data import ChunkName
from rlsys.execution.pool import Pool
from rlsys.job.schema import RolloutConfig
from rlsys.sampling.places import ActionLog, LaneShard, PlaceNote, lane_shards


class ActionLogs:
    """Args: `chunks` are those of the checkpoint that the lanes start from."""

    def __init__(self, pool: Pool, config: RolloutConfig, chunks: dict[str, Any]) -> None:
        self._pool, self._config = pool, config
        #: The bytes of each chunk, or what reads them.
        self.chunks = dict(chunks)
        #: For each shard with a log: that log, a handle on each of its chunks, and one on them all.
        self._kept: dict[int, tuple[ActionLog, dict[ChunkName, Any], Any]] = {}

    def shards(self, lanes: dict[str, Any]) -> list[LaneShard]:
        logs = [self._handle(at, log) for at, log in enumerate(lanes["logs"])]
        return lane_shards(self._config, lanes["places"], logs)

    def after(self, lanes: dict[str, Any], notes: Sequence[PlaceNote]) -> dict[str, Any]:
        """Return the places and logs that follow a segment."""
        self.chunks |= {note.chunk[0].sha256: note.chunk[2] for note in notes if note.chunk}
        logs = zip(notes, lanes["logs"] or [[]] * len(notes), strict=True)
        return {
            "places": [note.place for note in notes],
            "logs": [note.log_after(log) for note, log in logs],
        }

    def _handle(self, shard: int, log: ActionLog) -> Any:
        if not log:
            self._kept.pop(shard, None)
            return None
        before, handles, whole = self._kept.get(shard, ([], {}, None))
        if log != before:
            handles = {name: handles.get(name) or self._keep(name) for name, _ in log}
            whole = self._pool.keep([handles[name] for name, _ in log])
            self._kept[shard] = log, handles, whole
        return whole

    def _keep(self, name: ChunkName) -> Any:
        data = self.chunks[name.sha256]
        return self._pool.keep(data() if callable(data) else data)
