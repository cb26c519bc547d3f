"""`rlsys.rollouts`."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from rlsys.commands.playing import as_trained, check_count, check_evaluations, find_players, playing
from rlsys.core.scenarios import Purpose
from rlsys.execution.config import count_workers
from rlsys.execution.pool import Work
from rlsys.sampling.evaluator import Episode


def rollouts(
    policy: str | Path,
    job: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int,
    greedy: bool = False,
    workers: int | None = None,
    address: str | None = None,
) -> Iterator[Episode]:
    """Yield in order the episodes that `collect` would store. Workers play only a little ahead.

    The input is checked at once. Workers start with the first episode, and stop after the last or
    when the iterator is closed or dropped.
    """
    loaded, (player,) = find_players([policy], job, overrides)
    evaluation = as_trained(loaded, player, greedy)
    shards = evaluation.shards(0, check_count("episodes", episodes, 1), Purpose.COLLECT)
    check_evaluations([evaluation])
    count_workers(workers, address, len(shards))

    def played() -> Iterator[Episode]:
        with playing([loaded], [evaluation], episodes, workers, address) as evaluators:
            work = Work("episodes", None, shards, "the rollouts", rows=shards[0].rows)
            stream: Any = evaluators.pool.stream(work)
            with closing(stream):
                for shard in stream:
                    yield from shard

    return played()
