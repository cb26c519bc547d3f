"""What a report says of each kind of stored result."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from rlsys.analysis.sweeps import summary_of
from rlsys.core.errors import InputError
from rlsys.job.describe import toml_value
from rlsys.report.blocks import Block, Facts, PageSection, Plots, Shares, TableBlock, Text
from rlsys.report.charts import Result, result_plots
from rlsys.report.paper import as_text, differences_table, scores_table
from rlsys.report.scaling import COLUMNS, findings, jobs_of


def result_section(name: str, result: Result) -> PageSection:
    title, blocks_of = _KINDS[result["kind"]]
    try:
        blocks = list(blocks_of(result, Plots(result_plots(result))))
        if "platform" in result:
            platform = ", ".join(f"{key} {value}" for key, value in result["platform"].items())
            blocks.append(
                Text(f"Workers: {result['workers']}. Cores: {result['cores']}. {platform}.")
            )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name} is not a whole {result['kind']} result ({type(error).__name__}: {error}). "
            "Give it as rlsys wrote it."
        ) from None
    return PageSection(f"{title}: {name}", blocks)


def _table(
    rows: Iterable[Result], columns: Mapping[str, str], title: str | None = None
) -> TableBlock:
    """Lay out the given keys of each row, under their headings."""
    return TableBlock(
        [*columns.values()], [[row.get(key) for key in columns] for row in rows], title
    )


def _sweep(result: Result, plots: Plots) -> Iterator[Block]:
    summary, rows = summary_of(result), result["rows"]
    yield Facts({"settings": len(summary), "trials": len(rows), "failed": result["failed"]})
    yield plots
    figures = {"runs": "runs", "mean": f"mean {result['metric']}", "interval": "95% interval"}
    figures["iqm"] = "interquartile mean"
    yield TableBlock(
        (*summary[0]["settings"], *figures.values()),
        [
            (*map(toml_value, row["settings"].values()), *(row[key] for key in figures))
            for row in summary
        ],
    )
    if failed := [row for row in rows if row["error"]]:
        yield _table(failed, {"run": "failed trial", "error": "cause"})
    keys = [k for k in rows[0] if k != "error" and any(row[k] is not None for row in rows)]
    yield _table(rows, {key: key for key in keys}, f"Every trial of {result['job']}")


def _tuning(result: Result, plots: Plots) -> Iterator[Block]:
    yield Facts({key: toml_value(value) for key, value in result["best"].items()})
    yield Text(result["verdict"])
    yield plots
    yield TableBlock(
        ("trial", *result["best"], f"{result['metric']} at each rung", "error"),
        [
            (row["trial"], *map(toml_value, row["settings"].values()), row["scores"], row["error"])
            for row in result["trials"]
        ],
    )


def _statistics(result: Result, plots: Plots) -> Iterator[Block]:
    yield from (Text(warning, warning=True) for warning in result["warnings"])
    for header, rows in scores_table(result), differences_table(result):
        if rows:
            yield TableBlock(header, [[*map(as_text, row)] for row in rows])
    yield Text("Brackets, bars and bands are 95% intervals.")
    yield plots


def _bench(result: Result, plots: Plots) -> Iterator[Block]:
    jobs = result["jobs"]
    yield plots
    yield _table(
        [
            {"job": row["job"], "ratio": name, **spread}
            for row in jobs
            for name, spread in row["ratios"].items()
        ],
        {"job": "job", "ratio": "speeds", "median": "median", "low": "lowest", "high": "highest"},
    )
    for row in jobs:
        yield from _peer_configurations(row)
    phases = [*jobs[0]["time_split"]]
    yield Shares(
        phases, [(row["job"], [float(row["time_split"][p]) for p in phases]) for row in jobs]
    )
    yield _table(
        [{"job": row["job"], **row["memory_mib"], **row["learning"]} for row in jobs],
        {
            "job": "job",
            "worker": "worker, MiB",
            "driver": "driver, MiB",
            "steps": "steps trained",
            "first_return": "first return",
            "last_return": "last return",
        },
    )


def _scaling(result: Result, plots: Plots) -> Iterator[Block]:
    yield plots
    for job in jobs_of(result):
        columns = {key: title for key, title in COLUMNS.items() if key in job["points"][0]}
        yield _table(job["points"], columns, job["job"])
        yield Text(" ".join(findings(job)))
        yield Text("The next table is projected by the model, not measured.", warning=True)
        yield _table(
            job["projection"],
            {
                "workers": "workers",
                "iteration_s": "projected iteration, s",
                "efficiency": "projected efficiency",
            },
        )


def _chaos(result: Result, plots: Plots) -> Iterator[Block]:
    yield Facts(
        {
            "faults": sum(result["faults"].values()),
            "same digest as undisturbed": result["same_digest"],
            "seconds lost per fault": result["lost_per_fault_s"],
        }
    )
    yield plots
    yield TableBlock((f"fault in {result['job']}", "count"), [*result["faults"].items()])
    digests = [("with faults", result["digest"]), ("undisturbed", result["undisturbed_digest"])]
    yield TableBlock(("run", "digest"), digests)


def _race(result: Result, plots: Plots) -> Iterator[Block]:
    measure = result.get("measure", "return")
    yield plots
    yield _table(
        [{"who": who, **run} for who, runs in result["runs"].items() for run in runs],
        {
            "who": result["job"],
            "seed": "seed",
            "first_iteration_s": "first iteration, s",
            "seconds": "target reached, s",
            "steps": "steps",
            measure: measure + result.get("unit", ""),
        },
    )
    if ratios := result.get("ratios"):
        yield _table(
            [{"ratio": name + ", at least" * s["at_least"], **s} for name, s in ratios.items()],
            {"ratio": "times", "median": "median", "low": "lowest", "high": "highest"},
        )
    yield from _peer_configurations(result)


def _peer_configurations(measured: Result) -> Iterator[Block]:
    for who, found in measured.get("peers", {}).items():
        columns = {key: key for key in found["way"]} | {"steps_per_s": "steps/s"}
        yield _table(
            found["tried"], columns, f"The configurations that {who} tried on {measured['job']}"
        )


def _diagnosis(result: Result, plots: Plots) -> Iterator[Block]:
    yield Facts({key: result[key] for key in ("verdict", "policy", "expert")})
    yield Text(result["advice"], warning=result["verdict"] != "healthy")
    real = ", ".join(f"{key} = {toml_value(value)}" for key, value in result["real"].items())
    yield Text(
        f"Doing well is judged by an episode's {result['aggregate']} of {result['measure']}."
        + f" The real environment has {real}." * bool(real)
    )
    yield plots
    checks = [c | {"holds": "undecided"} if c["holds"] is None else c for c in result["checks"]]
    columns = {"check": "the policy", "holds": "answer", "policy": "policy", "expert": "expert"}
    yield _table(checks, columns | {"interval": "difference", "margin": "margin"})
    if parting := result.get("parting"):
        heading = f"trajectories part at step {parting['step']}, in"
        yield _table(parting["observations"], {"name": heading, "deviations": "deviations apart"})
    if terms := result.get("terms"):
        yield _table(terms, {"term": "reward term", "policy": "policy", "expert": "expert"})


def _comparison(result: Result, plots: Plots) -> Iterator[Block]:
    yield Facts(
        {
            "A less B": result["difference"],
            "scenarios": result["scenarios"],
        }
        | (
            {f"A's {key}": result[key] for key in ("wins", "draws", "losses")}
            if "wins" in result
            else {"episodes saved by pairing": result["episodes_saved"]}
        )
    )
    yield from (Text(warning, warning=True) for warning in result.get("warnings", ()))
    yield plots
    yield _table(
        [
            {"policy": f"{side.upper()}: {name}", **result[side]}
            for side, name in zip("ab", result["policies"], strict=True)
        ],
        {"policy": "policy", "return": "return", "interval": "95% interval", "length": "length"},
    )
    infos = result.get("info", {}).items()
    if rows := [(k, result["a"][k], result["b"][k], *found.values()) for k, found in infos]:
        yield TableBlock(("logged", "A", "B", "A less B", "95% interval"), rows)
    columns = {"scenario": "they differ most in scenario", "a": "A", "b": "B"}
    yield _table(result["largest_differences"], columns)


def _ratings(result: Result, plots: Plots) -> Iterator[Block]:
    yield plots
    columns = {"policy": "policy", "rating": "rating", "interval": "95% interval", "score": "score"}
    yield _table(result["ratings"], columns)
    counts = {key: key for key in ("wins", "draws", "losses")}
    yield _table(result["matches"], {"a": "A", "b": "B", **counts})


_KINDS: dict[str, tuple[str, Callable[[Result, Plots], Iterator[Block]]]] = {
    "sweep": ("Sweep", _sweep),
    "tuning": ("Tuning", _tuning),
    "statistics": ("Statistics", _statistics),
    "bench": ("Benchmark", _bench),
    "scaling": ("Scaling", _scaling),
    "chaos": ("Chaos", _chaos),
    "race": ("Race", _race),
    "diagnosis": ("Diagnosis", _diagnosis),
    "ratings": ("Ratings", _ratings),
    "comparison": ("Comparison", _comparison),
}
