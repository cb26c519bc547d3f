"""`rlsys collect`: have workers write a policy's episodes, and keep the manifest of them."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from math import ceil
from pathlib import Path
from time import monotonic
from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.files import MIB
from rlsys.core.platform import describe_platform
from rlsys.core.scenarios import Purpose, Shard, split
from rlsys.core.signals import uninterrupted
from rlsys.execution.crew import Crew, count_workers
from rlsys.job.describe import as_settings
from rlsys.job.load import with_overrides
from rlsys.job.schema import Job
from rlsys.rollout.episodes import Match
from rlsys.rollout.players import Learned
from rlsys.rollout.pool import Pool, Work
from rlsys.runtime.collector import Collector, Part, Sample
from rlsys.runtime.launch import command_line, open_pool, require_lasting, require_shared, session
from rlsys.runtime.matches import check_count, check_matches, find_players, open_run
from rlsys.runtime.preparation import Preparation
from rlsys.store.dataset import Dataset, part_name
from rlsys.store.folder import Folder
from rlsys.store.ledger import Ledger, holds_results
from rlsys.store.manifest import Manifest
from rlsys.store.promise import check_promise, new_promise
from rlsys.store.resume import require_same_results
from rlsys.store.run import INPUTS

logger = logging.getLogger("rlsys")

# A part is what a fault loses, so it is bounded in time as well as in bytes before compression.
_PART_S = (1.0, 60.0)
_PART_BYTES = 256 * MIB
_PARTS_PER_WORKER = 4
_COMMIT_EVERY_S = 1.0


def collect(
    policy: str | Path,
    job: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int,
    out: str | Path,
    greedy: bool = False,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Write a policy's episodes as a Parquet dataset, and return what `--json` prints.

    Args:
        policy: A run's folder, a built-in name, or `module:function`.
        greedy: Take a learned policy's most likely actions, where the default samples them.
        on_progress: Called with the episodes done and wanted.
    """
    check_count("--episodes", episodes, 1)
    loaded, (player,) = find_players([policy], job, overrides)
    loaded = with_overrides(loaded, {"evaluation.actions": "greedy" if greedy else "sampled"})
    match, folder = Match.of(loaded, player), Folder(out)
    check_matches([match])
    workers = count_workers(workers, address, ceil(episodes / loaded.rollout.shard_size))
    who = player.parameters.digest() if isinstance(player, Learned) else player.name
    request = {"policy": who, "episodes": episodes, "greedy": greedy}
    words: list[object] = [policy, *(["--job", job] if job else []), *as_settings(overrides or {})]
    words += ["--episodes", episodes, *["--greedy"] * greedy, "--out", folder, "--resume"]
    require_lasting(folder)
    if resuming := holds_results(folder, "dataset", resume):
        _require_same(Dataset.open(folder.location), loaded, request)
    run = open_run(policy)
    inherits = run and (run.job.language, run.job.env) == (loaded.language, loaded.env)

    with ExitStack() as stack:
        prepared = stack.enter_context(closing(Preparation(loaded)))
        if not resuming and not inherits:
            prepared.start_from()
        ledger = Ledger(folder)
        stack.callback(ledger.release)
        stack.enter_context(session(workers, address, [loaded], [player.reference]))
        require_shared(ledger, address, loaded)
        if holds_results(folder, "dataset", resume):
            stored = Dataset.open(folder.location)
            _require_same(stored, loaded, request)
            manifest, language = _without_damage(stored), stored.language()
        else:
            language = (
                run.language()
                if run and inherits
                else prepared.resolve(use_ray=workers > 0)[0].language
            )
            inputs = {
                f"{INPUTS}language/{k}": v
                for k, v in (language.to_files() if language else {}).items()
            }
            files = {name: folder.write(name, data) for name, data in inputs.items()}
            manifest = Manifest(
                "dataset", files, {**request, "parts": {}, "promise": new_promise()}
            )
        manifest.content.update(job=loaded.model_dump(), job_folder=str(loaded.folder))
        check = partial(check_promise, manifest.content["promise"])
        check("The driver", describe_platform(), None)
        factory = partial(Collector, match, language, folder, ledger.claim)
        reproduce = command_line("collect", *words, "--workers", 0)
        crew = Crew(factory, workers, loaded.runtime, bool(address), reproduce, check)
        pool = stack.enter_context(open_pool(crew))
        try:
            _fill(pool, ledger, manifest, loaded, workers, on_progress or (lambda *_: None))
        except KeyboardInterrupt:
            logger.warning(f"Interrupted. Add --resume to continue {folder}.")
            raise
    parts = manifest.content["parts"].values()
    totals = {key: sum(part[key] for part in parts) for key in ("episodes", "steps", "dropped")}
    sizes = [entry["bytes"] for name, entry in manifest.files.items() if name.endswith(".parquet")]
    return {"dataset": folder.name, **totals, "files": len(sizes), "bytes": sum(sizes)}


def shards_per_part(sample: Sample, shards: int, workers: int) -> int:
    fair_s = sample.seconds * shards / (_PARTS_PER_WORKER * max(1, workers))
    seconds = min(max(fair_s, _PART_S[0]), _PART_S[1])
    return max(1, int(min(seconds / sample.seconds, _PART_BYTES / sample.bytes)))


def _fill(
    pool: Pool,
    ledger: Ledger,
    manifest: Manifest,
    job: Job,
    workers: int,
    on_progress: Callable[[int, int], None],
) -> None:
    """Write the parts that the manifest lacks."""
    content, size = manifest.content, job.rollout.shard_size
    episodes = content["episodes"]
    if "part_episodes" not in content:
        first = Shard(job.seed, Purpose.COLLECT, 0, min(size, episodes))
        (sample,) = pool.map(Work("sample", None, [first], "the collection"))
        shards = shards_per_part(sample, ceil(episodes / size), workers)
        content.update(part_episodes=size * shards, info_keys=sample.info_keys)
    spans = split(job.seed, Purpose.COLLECT, 0, episodes, content["part_episodes"])
    parts = [Part(i, span) for i, span in enumerate(spans) if part_name(i) not in content["parts"]]
    done, left_out = episodes - sum(part.scenarios.count for part in parts), set()

    def commit() -> float:
        content["complete"] = len(content["parts"]) == len(spans)
        with uninterrupted():
            ledger.commit(manifest, keep=2)
        return monotonic()

    committed = commit()
    try:
        work = Work("write", content["info_keys"], parts, "the collection", writes=True)
        for position, written in pool.completed(pool.submit(work)):
            name = part_name(parts[position].index)
            if written.entry:
                manifest.files[name] = written.entry
            content["parts"][name] = written.counts
            done += parts[position].scenarios.count
            left_out |= written.left_out
            if monotonic() - committed >= min(_COMMIT_EVERY_S, job.runtime.checkpoint_every_s):
                committed = commit()
            on_progress(done, episodes)
    finally:
        commit()
    # A worker that was killed while writing leaves its temporary file.
    ledger.discard(
        name for name in ledger.folder.names() if name[0] == "." and name.endswith(".tmp")
    )
    if left_out:
        logger.warning(
            f"The info entries {', '.join(sorted(left_out))} have no column, because the first "
            "shard didn't report them. Report them on every step to store them."
        )


def _require_same(stored: Dataset, job: Job, request: dict[str, Any]) -> None:
    for key, value in request.items():
        if stored.content[key] != value:
            raise InputError(
                f"Cannot resume {stored.folder}: it began with {key} {stored.content[key]}, not "
                f"{value}. Undo that, or choose a new --out."
            )
    require_same_results(stored.folder, stored.job, job)


def _without_damage(stored: Dataset) -> Manifest:
    manifest = stored.manifest
    for name in manifest.damage(stored.folder).keys() & manifest.content["parts"].keys():
        logger.warning(f"{name} is damaged, and will be written again.")
        del manifest.files[name], manifest.content["parts"][name]
    return manifest
