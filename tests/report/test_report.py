import html
import io
import json
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from in_process import printed
from PIL import Image
from toys import Control

import rlsys
from rlsys.core.errors import InputError
from rlsys.language.feature import stored_reward
from rlsys.report.blocks import Plots, Shares, TableBlock
from rlsys.report.charts import result_plots, result_png
from rlsys.report.curves import Record, group_runs
from rlsys.report.page import write_report
from rlsys.report.run_sections import run_sections
from rlsys.store.folder import Folder
from rlsys.store.results import read_result, write_result
from rlsys.store.run import Run

# Results that take a Ray instance and many seconds, as `rlsys bench` wrote them.
SAMPLES = Path(__file__).parent / "samples"
HOSTILE = """<img src=x onerror=alert(1)> $\\nope{$ `id` $(id) & 'q' {{ 7*7 }}"""

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# Loads the page at a phone's width in the dark and at a desk's in the light, and says what it sees.
INSPECTOR = """<!doctype html>
<iframe src="report.html" style="width: 360px; color-scheme: dark"></iframe>
<iframe src="report.html" style="width: 1200px; color-scheme: light"></iframe>
<pre id="seen"></pre>
<script>
onload = () => seen.textContent = JSON.stringify([0, 1].map(i => {
  const view = frames[i], page = view.document, all = query => [...page.querySelectorAll(query)];
  all("details").forEach(details => details.open = true);
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    paper: view.getComputedStyle(page.body).backgroundColor,
    ink: view.getComputedStyle(page.querySelector("svg text")).fill,
    images: all("img").map(image => image.naturalWidth),
    plots: all("svg").map(svg => svg.getBoundingClientRect().width),
    labels: all("svg text").map(text => text.textContent),
    text: page.body.innerText,
    title: page.title,
    fetched: view.performance.getEntriesByType("resource").map(entry => entry.name),
  };
}));
</script>"""


def train(out, on_iteration=None, **settings):
    small = {"steps": 400, "rollout.episodes": 4}
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    rlsys.train("cartpole", small | dotted, workers=0, out=out, on_iteration=on_iteration)
    return Record(Run.open(out))


def text_of(path):
    return html.unescape(re.sub(r"<[^>]*>", " ", path.read_text()))


def blocks(sections, kind):
    return [block for section in sections for block in section.blocks if isinstance(block, kind)]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    return [
        train(folder / "a0"),
        train(folder / "a1", seed=1, runtime__max_attempts=2),
        train(folder / "a0-again"),
        train(folder / "b0", algorithm__learning_rate=0.1),
    ]


def test_runs_that_differ_only_by_seed_form_one_band(records):
    (groups,) = group_runs(records).values()
    banded, alone = (group.line(lambda record: record.curve("return")) for group in groups)
    assert banded.label == "algorithm.learning_rate = 0.01 (2 seeds)"
    assert (alone.label, alone.band) == ("algorithm.learning_rate = 0.1", None)
    assert list(alone.y) == [row["return"] for row in records[3].run.metrics()]
    middle = len(banded.x) // 2
    seeds = [np.interp(banded.x[middle], *record.curve("return")) for record in records[:2]]
    assert [edge[middle] for edge in banded.band] == sorted(seeds)
    assert banded.y[middle] == pytest.approx(np.mean(seeds))


def test_a_run_that_stopped_early_is_not_extended(records, tmp_path):
    def stop(job, metrics):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", stop, seed=7)
    ((group,),) = group_runs([records[0], Record(Run.open(tmp_path / "cut"))]).values()
    low, high = group.line(lambda record: record.curve("return")).band
    assert low[0] < high[0]
    assert low[-1] == high[-1] == records[0].run.metrics()[-1]["return"]


def test_what_differs_is_listed_and_nothing_else(records):
    table = next(
        t for t in blocks(run_sections(records)[1], TableBlock) if "what differs" in t.header
    )
    assert table.header[1:] == ("seed", "algorithm.learning_rate", "runtime.max_attempts")
    assert (records[1].name, "1", "0.01", "2") in table.rows


def test_the_time_split_is_per_worker(tmp_path):
    record = train(tmp_path / "r")
    count = len(record.timings["wall"])
    seconds = {"wall": 2, "workers": 4, "simulator": 4, "policy": 1, "learner": 0.25}
    record.timings = {key: np.full(count, value, float) for key, value in seconds.items()}
    details = run_sections([record])[1]
    (shares,) = blocks(details, Shares)
    found = {
        part: share for part, share in zip(shares.parts, shares.bars[0][1], strict=True) if share
    }
    assert found == {"simulator": 0.5, "policy": 0.125, "learner": 0.125, "the rest": 0.25}
    (line,) = blocks(details, Plots)[-1].plots[0].lines
    assert line.y[0] == record.metrics["steps"][0] / 2


def test_shaping_is_plotted_apart_from_the_task_return(montezuma, tmp_path, monkeypatch):
    run = Run.open(montezuma)
    task, shaping = blocks(run_sections([Record(run)])[0], Plots)
    (row,) = run.metrics()
    assert (task.plots[0].lines[0].y, shaping.plots[0].lines[0].y) == (
        row["return"],
        row["shaping"],
    )
    assert row["return"] != row["shaping"]
    monkeypatch.setattr("rlsys.report.page.to_svg", lambda _: "")  # Other tests draw such plots.
    write_report([montezuma], tmp_path / "r.html")
    assert stored_reward(run).instruction in text_of(tmp_path / "r.html")


def test_the_page_works_in_chromium_and_shows_hostile_words_as_text(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH.")

    def fault(job, metrics):
        if metrics["iteration"] == 1:
            logging.getLogger("rlsys").warning(f"Lost {HOSTILE}", extra={"fault": True})

    words = {"language__potential": "none", "language__instruction": f"go {HOSTILE}"}
    train(tmp_path / HOSTILE, fault, **words, evaluation__horizon=3)
    cells = {"language.instruction": ["<b>$\\nope{$</b>"]}
    settings = {"steps": 1, "language.potential": "none"}
    rlsys.sweep("cartpole", settings, out=tmp_path / "sweep", grid=cells, seeds=2, workers=0)
    paths = [tmp_path / HOSTILE, tmp_path / "sweep", SAMPLES / "scaling.json"]
    rlsys.make_report(paths, out=tmp_path / "report.html", replays=True)
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    flags = CHROMIUM_FLAGS.split()
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags, f"--user-data-dir={tmp_path}/profile"]
    page = (tmp_path / "inspector.html").as_uri()
    dom = subprocess.run([*command, page], capture_output=True, text=True, timeout=180).stdout
    dark, light = json.loads(html.unescape(re.search('<pre id="seen">(.*)</pre>', dom)[1]))

    def brightness(colour):
        return np.mean([int(part) for part in re.findall(r"\d+", colour)])

    assert brightness(dark["paper"]) < 60 < 190 < brightness(dark["ink"])
    assert brightness(light["ink"]) < 60 < 190 < brightness(light["paper"])
    for seen in (dark, light):
        assert (seen["overflow"], seen["fetched"], seen["images"]) == (0, [], [480])
        assert len(seen["plots"]) == 18
        assert min(seen["plots"]) > 250
        assert HOSTILE in seen["title"]
        assert f"Lost {HOSTILE}" in seen["text"]
        assert "faults survived\n1" in seen["text"]
        assert any("<b>$\\\\nope{$</b>" in label for label in seen["labels"])
    assert not re.search(r"https?://|<script", (tmp_path / "report.html").read_text())
    write_report(paths[:1], tmp_path / "curve.png")
    assert Image.open(tmp_path / "curve.png").size == (768, 432)


def test_every_kind_of_result_is_rendered(job_file, tmp_path, monkeypatch):
    job, folder = job_file("toys:Steer-v0", {"evaluation": {"scenarios": 4}}), tmp_path / "all"
    bench = rlsys.benchmark(job, only="collect", seconds=0.01, repeats=2, workers=0)
    real = {"env.options.delay": 1}
    diagnosis = rlsys.diagnose(
        "random", job, expert="toys:gentle", real=real, max_scenarios=32, workers=0
    )
    write_result(Folder(folder / "bench"), bench)
    write_result(Folder(folder / "diagnosis"), diagnosis)
    words = "compare", "toys:gentle", "random", "--job", job, "--workers", 0
    comparison = printed(*words, "--out", folder / "comparison")
    cells = {"env.options.delay": [0, 1], "env.options.effort": [0.0, "fails"]}
    sweep = rlsys.sweep(job, {"steps": 1}, out=folder / "sweep", grid=cells, seeds=2, workers=0)
    samples = {path.stem: read_result(path) for path in SAMPLES.glob("*.json")}

    out = tmp_path / "report.html"
    monkeypatch.setattr("rlsys.report.sources.MAX_SWEEP_RUNS", 0)  # The browser's test has curves.
    found = printed("report", folder, *SAMPLES.glob("*.json"), "--out", out)
    text = text_of(out)
    assert found["results"] == 7
    for expected in (
        f"rlsys, training: {bench['jobs'][0]['steps_per_s']['train']['median']:,.0f}",
        diagnosis["advice"],
        f"{comparison['difference']:.4g}",
        f"{sweep['summary'][0]['iqm']:.4g}",
        sweep["rows"][-1]["error"],
        samples["scaling"]["first_bottleneck"],
        samples["chaos"]["digest"],
        f"{samples['race']['runs']['rlsys'][0]['steps']:,}",
    ):
        assert expected in text
    assert Image.open(io.BytesIO(result_png(bench))).format == "PNG"


def test_projections_are_set_apart_from_measurements():
    result = read_result(SAMPLES / "scaling.json")
    for plot in result_plots(result):
        for line in plot.lines:
            assert line.projected == ("not measured" in line.label) == (max(line.x) > 2)
    assert Image.open(io.BytesIO(result_png(result))).width > 1000


def test_a_run_with_no_iteration_yet_has_a_page(job_file, tmp_path):
    Control(tmp_path / "control").plant(0, "raise", once=False)
    with pytest.raises(rlsys.RunError):
        rlsys.train(job_file(control=str(tmp_path / "control")), workers=0, out=tmp_path / "r")
    assert rlsys.make_report(tmp_path / "r", out=tmp_path / "r.html", replays=True)["replays"] == 0
    assert "0 of 1,200" in text_of(tmp_path / "r.html")


def test_only_an_earlier_report_is_replaced(tmp_path):
    paths = [SAMPLES / "chaos.json"]
    for out in (tmp_path / f"report.{kind}" for kind in ("html", "png", "svg", "pdf")):
        write_report(paths, out)
        write_report(paths, out)
        for mine in (b"<p>mine</p>", b" " + out.read_bytes())[: 1 + (out.suffix != ".png")]:
            out.write_bytes(mine)
            with pytest.raises(InputError, match="did not make it"):
                write_report(paths, out)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent", None, "no run or result"),
        ("absent.json", None, "no run or result"),
        ("job.toml", "steps = 1", "is a file"),
        ("other.json", "[1]", "not a result of rlsys"),
        ("cut.json", '{"kind": "bench", "version": 1}', "not a whole bench result"),
        ("newer.json", '{"kind": "bench", "version": 99}', "version"),
    ],
)
def test_what_is_no_run_or_result_is_refused(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        write_report([tmp_path / name], tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()
