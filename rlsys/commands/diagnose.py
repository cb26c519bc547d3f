"""`rlsys diagnose`: decide who plays where, and what comes from logs."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from rlsys.analysis.diagnose import REWARD, Pair, Question, looks
from rlsys.analysis.diagnose import diagnose as answer
from rlsys.analysis.logs import Logs, holds_logs
from rlsys.analysis.sources import EpisodeSource, Played
from rlsys.commands.launch import result_folder
from rlsys.commands.playing import check_count, evaluated, find_players, is_brief, playing
from rlsys.commands.worker_count import workers_for
from rlsys.core.errors import InputError, suggest
from rlsys.envs.factory import EnvFactory
from rlsys.job.load import with_overrides
from rlsys.repro.env_check import checked
from rlsys.sampling.evaluator import Evaluation
from rlsys.sampling.players import BUILT_IN, Learned
from rlsys.store.results import stamped, write_result


def diagnose(
    policy: str | Path,
    job: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    expert: str | Path | None = None,
    real: Mapping[str, Any] | None = None,
    policy_logs: str | Path | None = None,
    expert_logs: str | Path | None = None,
    measure: str | None = None,
    aggregate: Literal["sum", "mean"] | None = None,
    margin: float | None = None,
    max_scenarios: int = 1024,
    out: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Find whether a bad policy is the fault of the simulator, the reward or the algorithm.

    Args:
        expert: A policy that does well, or a dataset of its real episodes.
        real: Overrides that make the job's environment the real one.
        measure: The `info` entry by whose sum or mean an episode does well.
        margin: How far under the expert's score is still good. By default a tenth of it.
    """
    folder, real = result_folder(out), dict(real or {})
    if expert and expert not in BUILT_IN and not expert_logs and holds_logs(str(expert)):
        expert, expert_logs = None, expert
    if not expert and not expert_logs:
        raise InputError("There is no expert to compare with. Give --expert or --expert-logs.")
    if margin is not None and not 0 <= margin < float("inf"):
        raise InputError(f"--margin cannot be {margin}. Give 0 or more, in the measure's units.")
    if aggregate not in (None, "sum", "mean"):
        raise InputError(f"--aggregate cannot be {aggregate!r}. Give sum or mean.")
    check_count("--max-scenarios", max_scenarios, 2)
    simulator, players = find_players([policy, *filter(None, [expert])], job, overrides)
    with closing(checked(EnvFactory.of(simulator.env, simulator.folder)).build()) as env:
        logs = [Logs(str(name), env) if name else None for name in (policy_logs, expert_logs)]
    measure = measure or env.measure
    as_logged = _align(logs, measure)
    training_horizon = simulator.rollout.horizon or env.horizon
    simulator = with_overrides(simulator, as_logged)
    if not expert:
        # The expert's rewards are known only for episodes as long as the logs.
        training_horizon = simulator.evaluation.horizon or env.horizon
    jobs = {
        # Another seed would give the real environment other random numbers, and end the pairing.
        "real": with_overrides(simulator, {**real, "seed": simulator.seed}),
        "simulator": simulator,
        "training": with_overrides(simulator, {"evaluation.horizon": training_horizon}),
    }
    evaluations: dict[tuple[str, int], Evaluation] = {}
    sources: dict[str, list[Logs | int]] = {where: [] for where in jobs}
    for where, place in jobs.items():
        for who, logged in enumerate(logs):
            if logged and (where == "real" or who >= len(players)):
                sources[where].append(logged)
                continue
            key = place.model_dump_json(), who
            evaluations.setdefault(key, evaluated(place, players[who]))
            sources[where].append(list(evaluations).index(key))
    first = looks(max_scenarios)[0]
    if workers is None and not address and not is_brief([*evaluations.values()], max_scenarios):
        one = next(iter(evaluations.values()))
        workers = workers_for(None, None, one.shards(0, first), one.env_factory)
    with playing([*jobs.values()], [*evaluations.values()], first, workers, address) as evaluators:
        played = [Played(evaluators, which) for which in range(len(evaluations))]

        def opened(source: Logs | int) -> EpisodeSource:
            return played[source] if isinstance(source, int) else source

        pairs = {where: Pair(*map(opened, both)) for where, both in sources.items()}
        settings = measure, aggregate, margin, max_scenarios, env.observation_names
        found = answer(Question(pairs["real"], pairs["simulator"], pairs["training"], *settings))
    names = {"policy": players[0].name, "expert": players[-1].name if expert else "logs"}
    warnings = [p.unfinished for p in players if isinstance(p, Learned) and p.unfinished]
    result = stamped("diagnosis", {**found, **names, "real": real, "warnings": warnings})
    if folder:
        write_result(folder, result)
    return result


def _align(logs: list[Logs | None], measure: str | None) -> dict[str, Any]:
    """Cut the logs to one length, and return the settings that make other episodes like them."""
    present, settings = list(filter(None, logs)), {}
    for logged in present:
        known = {REWARD, *logged.episodes(0).totals}
        if measure and measure not in known:
            raise InputError(
                f"The logs have no column info_{measure} for the measure {measure!r}. Add it, or "
                f"name another with --measure. {suggest(measure, known)}"
            )
    if horizons := [logged.horizon for logged in present if logged.horizon]:
        settings["evaluation.horizon"] = min(horizons)
        for logged in present:
            logged.horizon = min(horizons)
    if logs[0] and logs[0].greedy is not None:
        return {**settings, "evaluation.actions": "greedy" if logs[0].greedy else "sampled"}
    return settings
