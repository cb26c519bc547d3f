"""The driver of a collection: it has workers write the parts, and keeps the manifest of them."""

import logging
from collections.abc import Callable
from math import ceil
from time import monotonic
from typing import Any

from rlsys.collection.collector import (
    MAX_WIDENINGS,
    Audit,
    Part,
    ShardCost,
    unstable_info,
)
from rlsys.core.errors import InputError, RunError
from rlsys.core.files import MIB
from rlsys.core.scenarios import Purpose, Shard, split
from rlsys.core.signals import uninterrupted
from rlsys.execution.pool import Pool, Work
from rlsys.job.schema import Job
from rlsys.migrations import unstamped_parts
from rlsys.store.dataset import INFO, REQUIRED, Dataset, footer, part_name, require_replaceable
from rlsys.store.info_columns import Layout, widest
from rlsys.store.ledger import Ledger
from rlsys.store.manifest import Manifest

logger = logging.getLogger("rlsys")

# A part is what a fault loses, so it is bounded in time as well as in bytes before compression.
_PART_S = (1.0, 60.0)
_PART_BYTES = 256 * MIB
_PARTS_PER_WORKER = 4
_COMMIT_EVERY_S = 1.0
# A manifest lists every part, so it is written only once they have grown by this share.
_COMMIT_GROWTH = 0.02
# The episodes that are played again. Two, since two wall times can be equal by chance.
_AUDITED_SHARE, _FEWEST_AUDITED = 0.02, 2
_MOST_NAMED = 10


def audit_dataset(pool: Pool, manifest: Manifest, job: Job) -> str | None:
    """Have the last episodes played again, and say how they differ from what is stored."""
    content = manifest.content
    parts = [Part(i, span) for i, span in enumerate(_spans(content, job))]
    if not (parts := [part for part in parts if part_name(part.index) in manifest.files]):
        return None
    audit = Audit(parts[-1], max(_FEWEST_AUDITED, int(_AUDITED_SHARE * content["episodes"])))
    work = Work("audit", widest(content["info"]), [audit], "the audit")
    try:
        (columns,) = pool.stream(work)
    except RunError as error:  # The dataset is whole, and need not be given up for this.
        return f"its last episodes could not be played again ({str(error).splitlines()[0][:200]})"
    if not columns:
        return None
    if all(name.startswith(INFO) for name in columns):
        return (
            f"the column(s) {', '.join(columns[:_MOST_NAMED])} had other values when episodes were "
            "played again, as a wall time in `info` has. The observations, actions and rewards "
            "were the same"
        )
    return (
        "its last episodes gave other steps when played again, so the environment or the policy "
        "has randomness of its own, or keeps state from one episode to the next"
    )


def shards_per_part(sample: ShardCost, shards: int, workers: int) -> int:
    fair_s = sample.seconds * shards / (_PARTS_PER_WORKER * max(1, workers))
    seconds = min(max(fair_s, _PART_S[0]), _PART_S[1])
    return max(1, int(min(seconds / sample.seconds, _PART_BYTES / max(1, sample.bytes))))


def _spans(content: dict[str, Any], job: Job) -> list[Shard]:
    """Return the scenarios of each part. The first few are a shard each, and size the rest."""
    episodes, size = content["episodes"], job.rollout.shard_size
    first = min(episodes, content["single_shards"] * size)
    spans = list(split(job.seed, Purpose.COLLECT, 0, first, size))
    if "part_episodes" in content:
        spans += split(job.seed, Purpose.COLLECT, first, episodes - first, content["part_episodes"])
    return spans


def write_parts(
    pool: Pool,
    ledger: Ledger,
    manifest: Manifest,
    inputs: dict[str, bytes],
    job: Job,
    workers: int,
    on_progress: Callable[[int, int], None] | None,
) -> None:
    """Write the parts that the manifest lacks, until all are there with the same columns."""
    content = manifest.content
    episodes, stored = content["episodes"], content["parts"]
    if "part_episodes" not in content:
        content["single_shards"] = content["single_shards"] or max(1, workers)
    size, spans = job.rollout.shard_size, _spans(content, job)
    fixed: Layout = content["fixed_info"]
    left_out: set[str] = set()

    def lacking() -> list[Part]:
        return [Part(i, span) for i, span in enumerate(spans) if part_name(i) not in stored]

    def commit(new: dict[str, bytes] | None = None) -> tuple[float, float]:
        """Return the time and the count of parts at which the next commit is due."""
        content["complete"] = len(stored) == len(spans) and "part_episodes" in content
        with uninterrupted():
            ledger.commit(manifest, new, keep=2)
        wait_s = min(_COMMIT_EVERY_S, job.runtime.checkpoint_every_s)
        return monotonic() + wait_s, len(stored) * (1 + _COMMIT_GROWTH)

    def require_free_names() -> None:
        for name in {part_name(part.index) for part in lacking()} & set(ledger.folder.names()):
            require_replaceable(ledger.folder, name, content["identity"])

    require_free_names()
    due_s, due_parts = commit(inputs)
    for _ in range(1 + MAX_WIDENINGS):
        if not (parts := lacking()):
            break
        method, layout = ("write_fixed", fixed) if fixed else ("write", widest(content["info"]))
        # Workers divide only a part's first shard, and a slow simulator's parts have just that one.
        rows = most if (most := max(part.scenarios.count for part in parts)) <= size else 0
        work = Work(method, layout, parts, "the collection", writes=True, rows=rows)
        done = sum(span.count for span in spans) - sum(part.scenarios.count for part in parts)
        sized = "part_episodes" in content
        try:
            for position, written in pool.completed(pool.submit(work)):
                if "part_episodes" not in content:
                    count = shards_per_part(written.cost, ceil(episodes / size), workers)
                    content["part_episodes"] = size * count
                    spans = _spans(content, job)
                if fixed:
                    left_out |= written.layout.keys() - fixed.keys()
                elif (wider := widest(layout, written.layout)) != layout:
                    layout = content["info"] = wider
                    for name in stored:
                        manifest.files.pop(name, None)
                    stored.clear()
                    done = 0
                if fixed or written.layout == layout:
                    name = part_name(parts[position].index)
                    manifest.files |= {name: written.entry} if written.entry else {}
                    stored[name] = written.counts
                    done += parts[position].scenarios.count
                if monotonic() >= due_s and len(stored) >= due_parts:
                    due_s, due_parts = commit()
                if on_progress:
                    on_progress(done, episodes)
        finally:
            due_s, due_parts = commit()
        if not sized:
            require_free_names()
        elif not content["complete"]:
            logger.info(
                "Some episodes had new entries or types in their info, so "
                f"{len(spans) - len(stored):,} file(s) are written again with the same columns."
            )
    if not content["complete"]:
        raise unstable_info()
    ledger.clear_temporaries()
    if left_out:
        logger.warning(
            f"The info entries {', '.join(sorted(left_out))} have no column, because the version "
            "of rlsys that began this dataset gave them none. Collect to a new --out to store them."
        )


def without_damage(stored: Dataset, tag: str) -> Manifest:
    """Unlist the damaged parts. Their bytes may be a user's edit, so they are only moved aside."""
    folder, manifest, parts = stored.folder, stored.manifest, stored.content["parts"]
    damaged = sorted(manifest.damage(folder).keys() & parts.keys())
    unlisted = set(map(part_name, unstamped_parts(stored.content))) - parts.keys()
    for name in sorted(unlisted.intersection(folder.names())):
        found = footer(folder, name)
        if found and set(REQUIRED) <= set(found.schema.to_arrow_schema().names):
            damaged.append(name)
    for name in damaged:
        if folder.is_linked(name):
            raise InputError(folder.in_the_way(name))
        if kept := folder.has(name) and f"_{name}.{tag}":
            folder.move(name, kept)
        where = f" What was there is now {kept}." if kept else ""
        logger.warning(f"{name} is damaged, and will be written again.{where}")
        manifest.files.pop(name, None)
        parts.pop(name, None)
        stored.content["complete"] = False
    return manifest
