"""The plots of stored results."""

from collections.abc import Callable, Mapping
from typing import Any

from rlsys.analysis.sweeps import summary_of
from rlsys.job.describe import toml_value
from rlsys.report.plots import Line, Lines, Plot, Point, Points, to_picture
from rlsys.report.scaling import jobs_of

Result = Mapping[str, Any]

#: What `rlsys stats` says of each pair of methods.
DIFFERENCES = {
    "mean": "Mean, A − B",
    "iqm": "IQM, A − B",
    "probability_of_improvement": "P(A is better)",
}
_MAX_POINTS = 40
_CONTENDERS = {
    "bare": "the simulator alone",
    "play": "rlsys, playing",
    "collect": "rlsys, collecting",
    "train": "rlsys, training",
    "rllib": "RLlib, training",
    "sb3": "Stable-Baselines3, training",
    "sbx": "SBX, training",
    "evaluate": "rlsys, evaluating",
}


def result_plots(result: Result) -> list[Plot]:
    return _PLOTS[result["kind"]](result)


def result_png(result: Result) -> bytes:
    """Return one picture with all the plots of a result."""
    return to_picture(result_plots(result), ".png")


def _sweep(result: Result) -> list[Plot]:
    summary, title = summary_of(result), f"Mean of {result['metric']}"
    if len(summary) > _MAX_POINTS:
        scored = (row for row in summary if row["mean"] is not None)
        summary = sorted(scored, key=lambda row: -row["mean"])[:_MAX_POINTS]
        title += f", the highest {len(summary)}"
    points = [
        Point(
            ", ".join(f"{k} = {toml_value(v)}" for k, v in row["settings"].items()) or "all runs",
            row["mean"],
            row["interval"],
        )
        for row in summary
    ]
    return [Points(title, "with 95% intervals", points)] if points else []


def _bench(result: Result) -> list[Plot]:
    return [
        Points(
            row["job"],
            "steps per second: median and range",
            [
                Point(f"{label}: {s['median']:,.0f}", s["median"], (s["low"], s["high"]), index)
                for index, (who, label) in enumerate(_CONTENDERS.items())
                if (s := row["steps_per_s"].get(who))
            ],
            from_zero=True,
        )
        for row in result["jobs"]
    ]


def _scaling(result: Result) -> list[Plot]:
    def lines(job: Result, key: str) -> list[Line]:
        found = []
        for index, kind in enumerate(("weak", "strong")):
            points = sorted((p["workers"], p[key]) for p in job["points"] if p["scaling"] == kind)
            x, y = zip(*points, strict=True)
            found.append(Line(f"{kind} scaling, measured", index, x, y))
        x, y = zip(*((row["workers"], row[key]) for row in job["projection"]), strict=True)
        return [*found, Line("weak scaling, projected (not measured)", 0, x, y, projected=True)]

    return [
        Lines(
            f"{title}: {job['job']}", "workers", unit, lines(job, key), log_x=True, from_zero=True
        )
        for job in jobs_of(result)
        for key, title, unit in (
            ("efficiency", "Efficiency", "speed per worker, against one"),
            ("iteration_s", "Time of an iteration", "seconds"),
        )
    ]


def _chaos(result: Result) -> list[Plot]:
    points = [
        Point("with faults", result["seconds"], index=1),
        Point("undisturbed", result["undisturbed_seconds"]),
    ]
    return [Points(f"Time for {result['steps']:,} steps", "seconds", points, from_zero=True)]


def _race(result: Result) -> list[Plot]:
    points = [
        Point(
            f"{who}, seed {run['seed']}" + ": not reached" * (run["seconds"] is None),
            run["seconds"],
            index=index,
        )
        for index, (who, runs) in enumerate(result["runs"].items())
        for run in runs
    ]
    target = f"{result.get('measure', 'return')} of {result['target']:g}{result.get('unit', '')}"
    return [Points(f"From launch to a {target}", "seconds", points, from_zero=True)]


def _diagnosis(result: Result) -> list[Plot]:
    return [
        Points(
            f"Whether it {check['check']}",
            "policy less expert; yes is right of the dots",
            [
                Point(
                    f"{check['scenarios']:,} scenarios",
                    check["policy"] - check["expert"],
                    check["interval"],
                )
            ],
            mark=-check["margin"],
        )
        for check in result["checks"]
    ]


def _comparison(result: Result) -> list[Plot]:
    points = [
        Point("paired", result["difference"], result["interval"]),
        Point("unpaired", result["difference"], result["unpaired_interval"], index=1),
    ]
    return [Points("A's return less B's", "with 95% intervals", points, mark=0)]


def _ratings(result: Result) -> list[Plot]:
    points = [Point(row["policy"], row["rating"], row["interval"]) for row in result["ratings"]]
    return [Points("Elo ratings", "with 95% intervals, and random play at 0", points, mark=0)]


def statistics_plots(result: Result) -> dict[str, list[Plot]]:
    """Return the plots of each figure of `rlsys stats`."""
    methods, pairs = result["methods"], result["differences"][:_MAX_POINTS]
    colours = {row["method"]: index for index, row in enumerate(methods)}
    score = "normalised " * bool(result["scale"]) + result["metric"]

    def line(row: Result) -> Line:
        low, high = zip(*(interval or (None, None) for interval in row["intervals"]), strict=True)
        return Line(row["method"], colours[row["method"]], row["x"], row["y"], (low, high))

    def point(label: str, estimate: Result, index: int = 0) -> Point:
        return Point(label, estimate["value"], estimate["interval"], index)

    curves = {
        t: [line(row) for row in result["curves"] if row["task"] == t] for t in result["tasks"]
    }
    share = f"share of runs {'below' if result['minimize'] else 'above'} τ"
    profiles = list(map(line, result["profiles"]))
    return {
        "curves": [
            Lines(task, "environment steps", result["curve_metric"], lines)
            for task, lines in curves.items()
            if lines
        ],
        "methods": [
            Points(title, score, [point(m["method"], m[key], i) for i, m in enumerate(methods)])
            for key, title in (("mean", "Mean"), ("iqm", "Interquartile mean"))
        ],
        "differences": [
            Points(
                title,
                score if key in methods[0] else "probability",
                [point(f"{row['a']} against {row['b']}", row[key]) for row in pairs],
                mark=0 if key in methods[0] else 0.5,
            )
            for key, title in DIFFERENCES.items()
            if pairs
        ],
        "profiles": [Lines("Performance profiles", f"{score} τ", share, profiles, counts=False)],
    }


def _statistics(result: Result) -> list[Plot]:
    return [plot for plots in statistics_plots(result).values() for plot in plots]


def _tuning(result: Result) -> list[Plot]:
    lines = [
        Line(f"trial {row['trial']}", index, result["rungs"][: len(row["scores"])], row["scores"])
        for index, row in enumerate(result["trials"][:_MAX_POINTS])
    ]
    points = [
        Point(name, row["mean"], row["interval"], index)
        for index, (name, row) in enumerate(result["judged"].items())
    ]
    plots: list[Plot] = [Lines("The best trials", "environment steps", result["metric"], lines)]
    judged = Points(f"Mean of {result['metric']} on fresh seeds", "with 95% intervals", points)
    return [*plots, judged] if points else plots


_PLOTS: dict[str, Callable[[Result], list[Plot]]] = {
    "sweep": _sweep,
    "tuning": _tuning,
    "statistics": _statistics,
    "bench": _bench,
    "scaling": _scaling,
    "chaos": _chaos,
    "race": _race,
    "diagnosis": _diagnosis,
    "ratings": _ratings,
    "comparison": _comparison,
}
