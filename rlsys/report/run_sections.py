"""What a report says of runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np

from rlsys.job.describe import as_toml
from rlsys.language.feature import stored_reward
from rlsys.report.blocks import Block, Facts, Listing, PageSection, Plots, Shares, TableBlock, Text
from rlsys.report.curves import Group, Record, differing, group_runs
from rlsys.report.plots import Line, Lines
from rlsys.report.symptoms import FEWEST_ITERATIONS, WORKER_PHASES, symptoms

# A metric, its plot's title, and its unit. Its evaluations are drawn in the same plot.
_TASK = (
    ("return", "Task return", "mean return"),
    ("rating", "Rating", "Elo, with random play at 0"),
    ("success_rate", "Success", "share of episodes"),
    ("fixed_return", "Task return on the fixed scenarios", "mean return"),
    ("length", "Episode length", "mean steps"),
)
_EVALUATION = "evaluation_"
_COUNTS = ("episodes", "successes", "dropped")
_BESIDE = (
    "Lines are training episodes, with their exploration. Circles are evaluations on unseen "
    "scenarios, which last up to evaluation.horizon steps and not rollout.horizon."
)
_SHAPING = (
    ("shaping", "Language shaping", "mean per episode"),
    ("shaping_weight", "Weight of shaping", "weight"),
)
_LEARNER_PHASES = ("learner", "transfer")


def run_sections(records: Sequence[Record]) -> tuple[list[PageSection], list[PageSection]]:
    """Return the sections on what the runs learned, and those on how they were run."""
    groups = group_runs(records)
    learning = [_learning(env, its) for env, its in groups.items()]
    rest = filter(None, (_other_metrics(env, its) for env, its in groups.items()))
    details = [*rest, _speed(groups), _faults(records), _jobs(groups)]
    return [_overview(records), _health(records), *learning], details


def _plots(groups: Sequence[Group], metrics: Sequence[tuple[str, str, str]]) -> list[Lines]:
    plots = []
    for metric, title, unit in metrics:
        own, beside = _lines(groups, metric), _lines(groups, _EVALUATION + metric)
        names = [metric] * bool(own) + [_EVALUATION + metric] * bool(beside)
        dots = [replace(line, label=f"{line.label}, evaluated", dotted=True) for line in beside]
        if names:
            shown = [] if names == [title] else names
            plots.append(Lines(title, "environment steps", unit, own + dots, metrics=shown))
    return plots


def _lines(groups: Sequence[Group], metric: str) -> list[Line]:
    return list(filter(None, (g.line(partial(Record.curve, metric=metric)) for g in groups)))


def _health(records: Sequence[Record]) -> PageSection:
    found = [Text(f"{each.name}: {text}", True) for each in records for text in symptoms(each)]
    if any(record.total("iteration") >= FEWEST_ITERATIONS for record in records):
        return PageSection("What looks wrong", found or [Text("Nothing stands out.")])
    return PageSection("What looks wrong", [Text("There are too few iterations to tell.")])


def _other_metrics(env: str, groups: Sequence[Group]) -> PageSection | None:
    shown = {metric for metric, *_ in (*_TASK, *_SHAPING)}
    logged = dict.fromkeys(name for g in groups for each in g.records for name in each.metrics)
    shown |= {_EVALUATION + name for name in (*shown, *logged)} | {"iteration", "steps"}
    names = sorted((name for name in logged if name not in shown), key=_COUNTS.__contains__)
    plots = _plots(groups, [(name, name, "") for name in names])
    return PageSection(f"Every other metric: {env}", [Plots(plots)]) if plots else None


def _overview(records: Sequence[Record]) -> PageSection:
    facts = {
        "runs": len(records),
        "environment steps": sum(record.total("steps") for record in records),
        "episodes": sum(record.total("episodes") for record in records),
        "faults survived": sum(len(_fault_events(record)) for record in records),
    }
    header = ("run", "environment", "seed", "steps", "return", "success", "time, s", "steps/s")
    rows = []
    for record in records:
        job, steps = record.run.job, record.total("steps")
        timed = record.timings and not record.run.missing
        seconds = float(record.timings["wall"].sum()) if timed else None
        success = record.lately("success_rate")
        rows.append(
            (
                record.name,
                job.env.id,
                str(job.seed),
                steps if steps >= job.steps else f"{steps:,} of {job.steps:,}",
                record.lately("return"),
                None if success is None else f"{success:.0%}",
                seconds,
                seconds and steps / seconds,
            )
        )
    note = Text(
        "Return and success are the task's alone, over the last tenth of the iterations in which "
        "episodes ended."
    )
    broken = [
        Text(f"{record.name} is not promised to repeat bit for bit: {'; '.join(reasons)}.", True)
        for record in records
        if (reasons := record.run.content["promise"]["broken"])
    ]
    missing = [Text(f"{each.name}: {lost}", True) for each in records for lost in each.run.missing]
    return PageSection("Runs", [Facts(facts), TableBlock(header, rows), note, *broken, *missing])


def _learning(env: str, groups: Sequence[Group]) -> PageSection:
    plots = _plots(groups, _TASK)
    blocks: list[Block] = [Plots(plots) if plots else Text("No iteration has a return yet.")]
    if any(line.band for plot in plots for line in plot.lines):
        blocks.append(Text("A line is the mean over seeds. Its band spans the lowest and highest."))
    if any(line.dotted for plot in plots for line in plot.lines):
        blocks.append(Text(_BESIDE))
    if shaping := _plots(groups, _SHAPING):
        blocks += [Text("Shaping guides learning, and is in no return above."), Plots(shaping)]
    instructions = [
        (group.label, language.instruction)
        for group in groups
        if (language := stored_reward(group.records[0].run))
    ]
    if instructions:
        blocks.append(TableBlock(("runs", "instruction"), instructions))
    return PageSection(f"Learning: {env}", blocks)


def _speed(groups: dict[str, list[Group]]) -> PageSection:
    plots, bars = [], []
    for env, its in groups.items():
        if lines := list(filter(None, (g.line(Record.throughput, per_seed=False) for g in its))):
            title = f"Throughput: {env}"
            plots.append(
                Lines(title, "environment steps", "steps per second", lines, from_zero=True)
            )
        bars += [_time_split(record) for group in its for record in group.records if record.timings]
    note = Text(
        "The workers' phases are their mean over workers. The rest of the wall-clock time is "
        "waiting for other workers, evaluation and checkpoints."
    )
    shares = Shares((*WORKER_PHASES, *_LEARNER_PHASES, "the rest"), bars)
    return PageSection(
        "Speed", [Plots(plots), shares, note] if bars else [Text("Nothing is timed yet.")]
    )


def _time_split(record: Record) -> tuple[str, list[float]]:
    timings = record.timings
    workers = np.maximum(timings["workers"], 1)
    seconds = [np.nansum(timings.get(phase, 0) / workers) for phase in WORKER_PHASES]
    seconds += [np.nansum(timings.get(phase, 0)) for phase in _LEARNER_PHASES]
    # With rollout.lag the learner and the workers overlap, and may add up to more than the clock.
    seconds.append(max(0, timings["wall"].sum() - sum(seconds)))
    least, most = int(workers.min()), int(workers.max())
    count = f"{least} to {most} workers" if least < most else f"{most} worker{'s' * (most > 1)}"
    return f"{record.name}, {count}", [float(part / sum(seconds)) for part in seconds]


def _fault_events(record: Record) -> list[dict]:
    return [event for event in record.events if event["fault"]]


def _faults(records: Sequence[Record]) -> PageSection:
    def rows(fault: bool) -> Iterator[tuple[str, str, str]]:
        for record in records:
            for event in record.events:
                if event["fault"] == fault:
                    when = datetime.fromtimestamp(event["time"], UTC)
                    yield record.name, f"{when:%Y-%m-%d %H:%M:%S}", event["message"]

    header, faults, others = ("run", "time, UTC", "message"), list(rows(True)), list(rows(False))
    blocks: list[Block] = [TableBlock(header, faults) if faults else Text("No fault was recorded.")]
    blocks += [
        Text(f"{record.name} dropped {count:,} episodes that were not finite.", warning=True)
        for record in records
        if (count := record.total("dropped"))
    ]
    if others:
        blocks.append(TableBlock(header, others, f"Other messages ({len(others):,})"))
    return PageSection("Faults survived", blocks)


def _jobs(groups: dict[str, list[Group]]) -> PageSection:
    blocks: list[Block] = []
    by_env = {env: [r for group in its for r in group.records] for env, its in groups.items()}
    for env, alike in by_env.items():
        if len(alike) > 1:
            same = Text(f"Nothing differs between the jobs and platforms of the runs of {env}.")
            blocks.append(_differences(alike) or same)
    records = [record for alike in by_env.values() for record in alike]
    if len(by_env) > 1 and (table := _differences(records)):
        blocks.append(replace(table, title="What differs across environments"))
    for record in records:
        where = ", ".join(f"{key} {value}" for key, value in record.run.platform.items())
        text = f"# {where}\n\n{as_toml(record.run.job)}"
        blocks.append(Listing(f"The job of {record.name}", text))
    return PageSection("Jobs", blocks)


def _differences(records: Sequence[Record]) -> TableBlock | None:
    settings = [record.settings | record.run.platform for record in records]
    if not (keys := differing(settings)):
        return None
    rows = [
        (record.name, *map(each.get, keys)) for record, each in zip(records, settings, strict=True)
    ]
    cells: list[Sequence] = [("what differs", *keys), *rows]
    if len(keys) > len(records):  # The longer side runs down the page.
        cells = list(zip(*cells, strict=True))
    return TableBlock(cells[0], cells[1:])
