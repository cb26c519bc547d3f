"""`rlsys collect`: have workers write a policy's episodes, and keep the manifest of them."""

import logging
import secrets
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from math import ceil
from pathlib import Path
from time import monotonic
from typing import Any

from rlsys.analysis.evaluate import cut_short
from rlsys.collection.collector import (
    MAX_WIDENINGS,
    Audit,
    Collector,
    Part,
    ShardCost,
    restless_info,
)
from rlsys.commands.launch import command_line, require_lasting, require_shared, session
from rlsys.commands.playing import (
    as_trained,
    check_count,
    check_evaluations,
    find_players,
    is_brief,
    open_run,
)
from rlsys.core.errors import InputError, RunError
from rlsys.core.files import MIB
from rlsys.core.platform import describe_platform
from rlsys.core.scenarios import Purpose, Shard, split
from rlsys.core.signals import uninterrupted
from rlsys.execution.config import PoolConfig, count_workers
from rlsys.execution.opening import open_pool
from rlsys.execution.pool import Pool, Work
from rlsys.job.data_files import DataFiles
from rlsys.job.describe import as_settings
from rlsys.job.load import continuing, with_overrides
from rlsys.job.redaction import redacting_secrets
from rlsys.job.schema import Job
from rlsys.job.secrets import refuse_literal_secrets
from rlsys.language.feature import Instruction, stored_reward
from rlsys.migrations import as_begun
from rlsys.planning.job_goal import follows_route
from rlsys.repro.env_check import check_env, other_order
from rlsys.repro.portably import require_kernels
from rlsys.repro.promise import (
    CHANGED_CODE,
    CHANGED_DATA,
    break_promise,
    check_promise,
    new_promise,
)
from rlsys.sampling.players import Learned, Routes
from rlsys.store.action_bounds import bounds_of
from rlsys.store.dataset import INFO, REQUIRED, Dataset, footer, part_name, require_replaceable
from rlsys.store.folder import Folder
from rlsys.store.info_columns import Layout, widest
from rlsys.store.ledger import Ledger, holds_results
from rlsys.store.manifest import Manifest
from rlsys.store.resume import code_changed, require_same_results
from rlsys.store.run import INPUTS
from rlsys.training.preparation import own_code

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
    folder = Folder(out)
    require_lasting(folder)
    if earlier := holds_results(folder, "dataset", resume) and Dataset.open(folder.location):
        loaded = continuing(loaded, as_begun(earlier, loaded.folder))
        require_kernels([loaded])
    else:
        refuse_literal_secrets(loaded.env.arguments, "env.options")
    with DataFiles(loaded) as data:
        evaluation, code = as_trained(loaded, player, greedy), own_code(loaded, player.reference)
        check_evaluations([evaluation])
    if workers is None and not address and is_brief([evaluation], episodes):
        workers = 0
    workers = count_workers(workers, address, ceil(episodes / loaded.rollout.shard_size))
    who = player.parameters.digest() if isinstance(player, Learned) else player.name
    request = {"policy": who, "episodes": episodes, "greedy": greedy}
    words: list[object] = [policy, *(["--job", job] if job else []), *as_settings(overrides or {})]
    words += ["--episodes", episodes, *["--greedy"] * greedy, "--out", folder, "--resume"]
    if earlier:
        _require_same(earlier, loaded, request)
        code_changed(earlier.content.get("code"), code, folder, loaded)
        data.compare(earlier.content, str(folder))
    run = open_run(policy)
    inherits = run and (run.job.language, run.job.env) == (loaded.language, loaded.env)

    with ExitStack() as stack:
        stack.enter_context(redacting_secrets([loaded]))
        env = stack.enter_context(closing(evaluation.env_factory.build()))
        # A route guides only training, and gives no reward to an episode from the real start.
        instructed = not (earlier or inherits or follows_route(loaded))
        if instructed:
            instruction = Instruction(loaded, env)
        ledger = Ledger(folder, data)
        stack.callback(ledger.release)
        stack.enter_context(session(workers, address, [loaded], [player.reference]))
        require_shared(ledger, address, loaded)
        if holds_results(folder, "dataset", resume):
            stored = Dataset.open(folder.location)
            _require_same(stored, loaded, request)
            language, inputs = stored_reward(stored), {}
            manifest = _without_damage(stored, ledger.tag)
        else:
            language = stored_reward(run) if run and inherits else None
            language = instruction.resolve(use_ray=workers > 0)[0] if instructed else language
            inputs = {
                f"{INPUTS}language/{k}": v
                for k, v in (language.to_files() if language else {}).items()
            }
            content = {**request, "parts": {}, "promise": new_promise(), "shaped": True}
            content |= {"routes": isinstance(player, Routes), "until": player.until}
            content["action_bounds"] = bounds_of(env.action_space)
            manifest = Manifest("dataset", {}, content)
        identity = manifest.content.setdefault("identity", secrets.token_hex(8))
        manifest.content.update(job=loaded.model_dump(), job_folder=str(loaded.folder))
        # Only a process that writes parts can break the promise.
        idle = manifest.content.get("complete")
        promise = new_promise() if idle else manifest.content["promise"]
        if not idle:
            manifest.content["audit_due"] = True
        if code_changed(manifest.content.get("code"), code, folder, loaded):
            break_promise(promise, CHANGED_CODE)
        if data.compare(manifest.content, str(folder)):
            break_promise(promise, CHANGED_DATA)
        if impure := check_env(evaluation.env_factory).impure:
            break_promise(promise, impure)
        manifest.content["code"], check = code, partial(check_promise, promise)
        check("The driver", describe_platform(), None)
        env.close()
        if not workers and not idle and (cause := other_order(evaluation.env_factory)):
            break_promise(promise, cause)
        discount = loaded.algorithm.settings.get("discount", 0.99)
        files = folder, ledger.claim, identity, discount, "shaped" in manifest.content
        factory = partial(Collector, evaluation, language, *files)
        reproduce = command_line("collect", *words, "--workers", 0)
        crew = PoolConfig(factory, workers, loaded.runtime, bool(address), reproduce, check)
        pool = stack.enter_context(open_pool(crew))
        try:
            _fill(pool, ledger, manifest, inputs, loaded, workers, on_progress or (lambda *_: None))
            if manifest.content.pop("audit_due", False):
                if cause := _audit(pool, manifest, loaded):
                    break_promise(manifest.content["promise"], cause)
                with uninterrupted():
                    ledger.commit(manifest, None, keep=2)
        except KeyboardInterrupt:
            logger.warning(f"Interrupted. Add --resume to continue {folder}.")
            raise
    parts = manifest.content["parts"].values()
    totals = {key: sum(part[key] for part in parts) for key in ("episodes", "steps", "dropped")}
    sizes = [entry["bytes"] for name, entry in manifest.files.items() if name.endswith(".parquet")]
    warnings = list(filter(None, [cut_short(sum(part.get("cut", 0) for part in parts))]))
    for warning in warnings:
        logger.warning(warning)
    stored_bytes = {"files": len(sizes), "bytes": sum(sizes)}
    broken = manifest.content["promise"]["broken"]
    warnings = [f"Not reproducible: {reason}." for reason in broken] + warnings
    said = {"reproducible": not broken, "warnings": warnings}
    return {"dataset": folder.name, **totals, **stored_bytes, **said}


def _audit(pool: Pool, manifest: Manifest, job: Job) -> str | None:
    """Have the last episodes played again, and say how they differ from what is stored."""
    content = manifest.content
    parts = [Part(i, span) for i, span in enumerate(_spans(content, job))]
    if not (parts := [part for part in parts if part_name(part.index) in manifest.files]):
        return None
    audit = Audit(parts[-1], max(_FEWEST_AUDITED, int(_AUDITED_SHARE * content["episodes"])))
    work = Work("audit", widest(content.get("info", {})), [audit], "the audit")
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
    first = min(episodes, content.get("single_shards", 0) * size)
    spans = list(split(job.seed, Purpose.COLLECT, 0, first, size))
    if "part_episodes" in content:
        spans += split(job.seed, Purpose.COLLECT, first, episodes - first, content["part_episodes"])
    return spans


def _fill(
    pool: Pool,
    ledger: Ledger,
    manifest: Manifest,
    inputs: dict[str, bytes],
    job: Job,
    workers: int,
    on_progress: Callable[[int, int], None],
) -> None:
    """Write the parts that the manifest lacks, until all are there with the same columns."""
    content = manifest.content
    episodes, stored = content["episodes"], content["parts"]
    if "part_episodes" not in content:
        content.setdefault("single_shards", max(1, workers))
    size, spans = job.rollout.shard_size, _spans(content, job)
    # Format 1 gave the first shard's numbers a column each, and its files stay as they are.
    narrow: Layout = dict.fromkeys(content.get("info_keys", ()), ("float32", None))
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

    def require_room() -> None:
        for name in {part_name(part.index) for part in lacking()} & set(ledger.folder.names()):
            require_replaceable(ledger.folder, name, content["identity"])

    require_room()
    due_s, due_parts = commit(inputs)
    for _ in range(1 + MAX_WIDENINGS):
        if not (parts := lacking()):
            break
        method, layout = (
            ("write_narrow", narrow) if narrow else ("write", widest(content.get("info", {})))
        )
        work = Work(method, layout, parts, "the collection", writes=True)
        done = sum(span.count for span in spans) - sum(part.scenarios.count for part in parts)
        sized = "part_episodes" in content
        try:
            for position, written in pool.completed(pool.submit(work)):
                if "part_episodes" not in content:
                    count = shards_per_part(written.cost, ceil(episodes / size), workers)
                    content["part_episodes"] = size * count
                    spans = _spans(content, job)
                if narrow:
                    left_out |= written.layout.keys() - narrow.keys()
                elif (wider := widest(layout, written.layout)) != layout:
                    layout = content["info"] = wider
                    for name in stored:
                        manifest.files.pop(name, None)
                    stored.clear()
                    done = 0
                if narrow or written.layout == layout:
                    name = part_name(parts[position].index)
                    manifest.files |= {name: written.entry} if written.entry else {}
                    stored[name] = written.counts
                    done += parts[position].scenarios.count
                if monotonic() >= due_s and len(stored) >= due_parts:
                    due_s, due_parts = commit()
                on_progress(done, episodes)
        finally:
            due_s, due_parts = commit()
        if not sized:
            require_room()
        elif not content["complete"]:
            logger.info(
                "Some episodes had new entries or types in their info, so "
                f"{len(spans) - len(stored):,} file(s) are written again with the same columns."
            )
    if not content["complete"]:
        raise restless_info()
    ledger.clear_temporaries()
    if left_out:
        logger.warning(
            f"The info entries {', '.join(sorted(left_out))} have no column, because the version "
            "of rlsys that began this dataset gave them none. Collect to a new --out to store them."
        )


def _require_same(stored: Dataset, job: Job, request: dict[str, Any]) -> None:
    for key, value in request.items():
        if stored.content[key] != value:
            raise InputError(
                f"Cannot resume {stored.folder}: it began with {key} {stored.content[key]}, not "
                f"{value}. Undo that, or choose a new --out."
            )
    require_same_results(stored.folder, as_begun(stored, job.folder), job)


def _without_damage(stored: Dataset, tag: str) -> Manifest:
    """Unlist the damaged parts. Their bytes may be a user's edit, so they are only moved aside."""
    folder, manifest, parts = stored.folder, stored.manifest, stored.content["parts"]
    damaged = sorted(manifest.damage(folder).keys() & parts.keys())
    if "identity" not in stored.content:
        # In format 1, a part that a killed driver had not listed yet bears no sign of its dataset.
        count = ceil(stored.content["episodes"] / stored.content["part_episodes"])
        for name in set(map(part_name, range(count))).intersection(folder.names()) - parts.keys():
            if (found := footer(folder, name)) and set(REQUIRED) <= set(
                found.schema.to_arrow_schema().names
            ):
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
