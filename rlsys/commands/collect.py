"""`rlsys collect`: write a policy's episodes as a dataset."""

import logging
import secrets
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium import Space

from rlsys.analysis.evaluate import cut_short
from rlsys.collection.collector import (
    Collector,
)
from rlsys.collection.driver import audit_dataset, without_damage, write_parts
from rlsys.commands.launch import command_line
from rlsys.commands.output import Output, promise_warnings
from rlsys.commands.playing import (
    as_trained,
    check_count,
    check_evaluations,
    choose_workers,
    find_players,
    lineups_of,
    open_run,
)
from rlsys.core.errors import InputError
from rlsys.core.signals import uninterrupted
from rlsys.job.changes import require_same_results
from rlsys.job.data_files import DataFiles
from rlsys.job.describe import as_settings
from rlsys.job.load import continuing, with_overrides
from rlsys.job.schema import Job
from rlsys.job.secrets import refuse_literal_secrets
from rlsys.migrations import as_begun
from rlsys.repro.portably import require_kernels
from rlsys.repro.promise import (
    break_promise,
    new_promise,
)
from rlsys.sampling.players import Player, Routes
from rlsys.store.action_bounds import bounds_of
from rlsys.store.dataset import Dataset
from rlsys.store.folder import Folder
from rlsys.store.manifest import Manifest
from rlsys.store.run import INPUTS, Stored
from rlsys.training.preparation import own_code

logger = logging.getLogger("rlsys")


def collect(
    policy: str | Path,
    job: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int,
    out: str | Path,
    greedy: bool = False,
    agent: object = None,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Write a policy's episodes as a Parquet dataset, and return what `--json` prints.

    Args:
        policy: A run's folder, a built-in name, or `module:function`.
        greedy: Take a learned policy's most likely actions, where the default samples them.
        agent: In a game, the agent or the policy id whose policy's episodes are wanted. By
            default each of several policies gets a dataset, in a folder that has its id.
        on_progress: Called with the episodes done and wanted.
    """
    check_count("--episodes", episodes, 1)
    loaded, (player,) = find_players([policy], job, overrides)
    loaded = with_overrides(loaded, {"evaluation.actions": "greedy" if greedy else "sampled"})
    recorded = None
    with DataFiles(loaded) as data:  # This is where the environment is first made and played.
        lineups = None if isinstance(player, Routes) else lineups_of(loaded, [player])
    if lineups:
        roster = lineups.roster
        if agent is None and len(roster.learned) > 1:
            same: Any = {"episodes": episodes, "greedy": greedy, "resume": resume}
            same |= {"workers": workers, "address": address, "on_progress": on_progress}
            each = partial(collect, policy, job, overrides, **same)
            return _by_policy(Folder(out), roster.learned, each)
        own = roster.learned[0] if agent is None else roster.policy_of(str(agent))
        player = lineups.alone(player).only(own)
        recorded = roster.agents_of(own) if len(set(roster.policies)) > 1 else None
    elif agent is not None:
        raise InputError(f"{loaded.env.id} has one agent. Drop --agent.")
    output = Output(folder := Folder(out), "dataset", resume)
    if earlier := output.earlier and Dataset(folder, output.earlier):
        loaded = continuing(loaded, as_begun(earlier, loaded.folder))
        require_kernels([loaded])
    else:
        refuse_literal_secrets(loaded.env.arguments, "env.options")
    with data:
        evaluation, code = as_trained(loaded, player, greedy), own_code(loaded, *player.references)
        check_evaluations([evaluation])
    workers = choose_workers([evaluation], episodes, workers, address)
    who = player.learned.parameters.digest() if player.learned else player.name
    request = {"policy": who, "episodes": episodes, "greedy": greedy}
    request |= {"agents": list(recorded)} if recorded else {}
    words: list[object] = [policy, *(["--job", job] if job else []), *as_settings(overrides or {})]
    words += ["--episodes", episodes, *["--greedy"] * greedy, "--out", folder, "--resume"]
    words += ["--agent", agent] * (agent is not None)
    if earlier:
        _require_same(earlier, loaded, request)
    run = open_run(policy)
    inherits = run and (run.job.language, run.job.env) == (loaded.language, loaded.env)

    with output:
        output.check_inputs([loaded], data, code)
        with closing(evaluation.env_factory.build()) as env:
            instruction = None
            if loaded.language and not (earlier or inherits):
                from rlsys.language.feature import Instruction

                instruction = Instruction(loaded, env)
            manifest = output.claim()
            output.connect(workers, address, player.references)
            if manifest:
                stored = Dataset(folder, manifest)
                _require_same(stored, loaded, request)
                language, inputs = _stored_reward(stored), {}
                manifest = without_damage(stored, output.ledger.tag)
            else:
                language = _stored_reward(run) if run and inherits else None
                language = instruction.resolve(use_ray=workers > 0)[0] if instruction else language
                files = language.to_files() if language else {}
                inputs = {f"{INPUTS}language/{name}": file for name, file in files.items()}
                manifest = _first_manifest(request, player, player.spaces(env).action_space)
        content = manifest.content
        content["identity"] = content["identity"] or secrets.token_hex(8)
        content.update(job=loaded.model_dump(), job_folder=str(loaded.folder))
        # Only a process that writes parts can break the promise.
        if not content["complete"]:
            content["audit_due"] = True
            output.renew_promise(content, evaluation.env_factory, plays_here=not workers)
        discount = loaded.algorithm.settings.get("discount", 0.99)
        where = folder, output.ledger.claim, content["identity"]
        worker = partial(Collector, evaluation, language, *where, discount, content["shaped"])
        reproduce = command_line("collect", *words, "--workers", 0)
        pool, ledger = output.start_workers(worker, reproduce=reproduce), output.ledger
        try:
            write_parts(pool, ledger, manifest, inputs, loaded, workers, on_progress)
            if content.pop("audit_due", False):
                if cause := audit_dataset(pool, manifest, loaded):
                    break_promise(content["promise"], cause)
                with uninterrupted():
                    ledger.commit(manifest, None, keep=2)
        except KeyboardInterrupt:
            logger.warning(f"Interrupted. Add --resume to continue {folder}.")
            raise
    return {"dataset": folder.name, **_summary(manifest)}


def _by_policy(
    folder: Folder, policies: list[str], collect_one: Callable[..., dict[str, Any]]
) -> dict[str, Any]:
    found = {name: collect_one(agent=name, out=folder.below(name).location) for name in policies}
    each = found.values()
    totals = {k: sum(one[k] for one in each) for k in ("episodes", "steps", "files", "bytes")}
    warnings = list(dict.fromkeys(warning for one in each for warning in one["warnings"]))
    totals |= {"dropped": max(one["dropped"] for one in each), "warnings": warnings}
    totals["reproducible"] = all(one["reproducible"] for one in each)
    return {"dataset": folder.name, **totals, "policies": found}


def _stored_reward(stored: Stored) -> Any:
    if not stored.inputs("language"):
        return None
    from rlsys.language.feature import stored_reward

    return stored_reward(stored)


def _first_manifest(request: dict[str, Any], player: Player, actions: Space) -> Manifest:
    content = {**request, "routes": isinstance(player, Routes), "until": player.until}
    content |= {"action_bounds": bounds_of(actions), "promise": new_promise(), "code": None}
    content |= {"parts": {}, "single_shards": 0, "complete": False, "identity": None}
    return Manifest("dataset", {}, content | {"shaped": True, "info": {}, "fixed_info": {}})


def _summary(manifest: Manifest) -> dict[str, Any]:
    parts, broken = manifest.content["parts"].values(), promise_warnings(manifest.content)
    totals = {key: sum(part[key] for part in parts) for key in ("episodes", "steps", "dropped")}
    sizes = [entry["bytes"] for name, entry in manifest.files.items() if name.endswith(".parquet")]
    if cut := cut_short(sum(part["cut"] for part in parts)):
        logger.warning(cut)
    said = {"reproducible": not broken, "warnings": [*broken, cut] if cut else broken}
    return {**totals, "files": len(sizes), "bytes": sum(sizes), **said}


def _require_same(stored: Dataset, job: Job, request: dict[str, Any]) -> None:
    for key, value in request.items():
        if stored.content.get(key) != value:
            raise InputError(
                f"Cannot resume {stored.folder}: it began with {key} {stored.content.get(key)}, "
                f"not {value}. Undo that, or choose a new --out."
            )
    require_same_results(stored.folder, as_begun(stored, job.folder), job)
