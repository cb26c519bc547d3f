"""`stats` and `read_metrics` on runs whose returns are known, and the files for a paper."""

import csv
import io
import json
import shutil
from xml.etree import ElementTree

import pytest
from in_process import printed

import rlsys
from rlsys.report.paper import as_text, to_csv, to_latex
from rlsys.report.plots import Line, Lines, to_picture
from rlsys.store.run import Run

JOB = {"steps": 4, "env": {"id": "kinds.tolls:Toll-v0", "log_info": ["cost"]}}
JOB |= {"rollout.episodes": 1, "algorithm.name": "reinforce"}
TASK, HOSTILE = "env.options.note", "_=$\\nope{$ <b>&\x1b%"


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    """A method's return is twice its pay on either task, and its cost twice its toll."""
    root = tmp_path_factory.mktemp("paper")
    for name, pay, toll in (("low", 1, 5), ("high", 3, 7)):
        keys = {"env.options.pay": pay, "env.options.toll": toll}
        rlsys.sweep(JOB, keys, grid={TASK: ["x", "y"]}, seeds=2, out=root / name, workers=0)
    return root


def test_methods_are_found_scaled_and_compared(sweeps):
    found = rlsys.stats(sweeps, across=TASK)
    assert found["tasks"] == ["note = x", "note = y"]
    assert found["scale"] == dict.fromkeys(found["tasks"], (2, 6))
    means = [(row["method"], row["runs"], row["mean"]["value"]) for row in found["methods"]]
    assert means == [("pay = 3", 4, 1), ("pay = 1", 4, 0)]
    assert [row["mean"]["value"] for row in found["by_task"]] == [6, 6, 2, 2]
    assert [(row["x"], row["y"]) for row in found["curves"]][1:3] == [
        ([2, 4], [6, 6]),
        ([2, 4], [2, 2]),
    ]
    assert [sum(row["y"]) for row in found["profiles"]] == pytest.approx([99.5, 1.5], abs=0.5)

    words = f"a=b={sweeps}/low", f"c={sweeps}/hi*", "--across", TASK, "--metric", "info_cost"
    words += "--scale", "note = x=[0, 10]", "--scale", "Y=[−10,10]", "--rename", "note = y:=Y"
    (pair,) = printed("stats", *words, "--minimize")["differences"]
    assert (pair["a"], pair["b"], pair["probability_of_improvement"]["value"]) == ("a=b", "c", 1)
    assert pair["mean"]["value"] == pytest.approx(-(4 / 10 + 4 / 20) / 2)


def test_files_keep_labels_as_text_and_only_unedited_ones_are_replaced(sweeps, tmp_path):
    paths, out = {HOSTILE: sweeps / "low", "=1+1": sweeps / "high"}, tmp_path / "figures"
    result, shown = rlsys.stats(paths, across=TASK, out=out), HOSTILE.replace("\x1b", "?")
    assert json.loads((out / "result.json").read_text()) == json.loads(json.dumps(result))
    for name in ("curves", "methods", "differences", "profiles"):
        texts = ElementTree.parse(out / f"{name}.svg").getroot().itertext()
        assert any(shown in text for text in texts)
        assert b"/CIDFontType2" in (out / f"{name}.pdf").read_bytes()
    rows = list(csv.DictReader(io.StringIO((out / "by_task.csv").read_text())))
    assert [(row["method"], row["mean"]) for row in rows[::2]] == [(shown, "2.0"), ("'=1+1", "6.0")]
    assert (out / "scores.tex").read_text().count(r"\\") == 5
    rlsys.make_report(out, out=tmp_path / "report.html")
    assert "<b>" not in (page := (tmp_path / "report.html").read_text()) and "&lt;b&gt;" in page

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlsys.report.paper.to_picture", lambda *_: b"drawn")
        rlsys.stats(sweeps / "low", across=TASK, out=out)
        assert not list(out.glob("differences.*"))
        (out / "scores.tex").write_text("mine")
        with pytest.raises(rlsys.InputError, match=r"scores\.tex .* not replaced"):
            rlsys.stats(paths, across=TASK, out=out)
    assert (out / "scores.tex").read_text() == "mine"


def test_text_stays_text_in_latex_csv_and_pdf(caplog):
    estimate = {"value": -1234.567, "interval": (-1236.1, -1233.04)}
    table = to_latex(["λ_b", "50% $x^2$"], [["[\\input{x}]&--~<\n", estimate]]).decode()
    assert table.splitlines()[2:5:2] == [
        r"$\lambda$\_b & 50\% \$x\textasciicircum{}2\$ \\",
        r"{}[\textbackslash{}input\{x\}]\&-{}-\textasciitilde{}\textless{}  & "
        r"$-1234.6\ [-1236.1, -1233.0]$ \\",
    ]
    assert as_text({"value": -1e-9, "interval": (-0.5, 0.25)}) == "0.00 [-0.50, 0.25]"
    cells = {"a": "\t@x", "b": "-1;+2", "c": -1.5, "d": 'p, "q"'}
    assert to_csv([cells]).decode().splitlines()[1] == '\' @x,\'-1;\'+2,-1.5,"p, ""q"""'
    plot = Lines("$\\nope$", "$\\nope$", "学", [Line("$\\nope$", 0, [0, 1], [0, 1])])
    assert to_picture([plot], ".pdf") == to_picture([plot], ".pdf")
    assert "font cannot show 学" in caplog.text


def test_an_unfinished_run_is_left_out_and_told_of(sweeps, tmp_path):
    out = shutil.copytree(sweeps / "low", tmp_path / "low")
    cut = max(out.glob("runs/*seed1"))
    max(cut.glob("_manifests/*")).unlink()
    found = rlsys.stats(out, across=TASK)
    assert (found["methods"][0]["runs"], found["methods"][0]["mean"]["interval"]) == (3, None)
    assert cut.name in found["warnings"][0] and "only one seed" in found["warnings"][1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "env.options.pay"}, "differ in env.options.note"),
        ({"by": "env.options.pya"}, "Did you mean 'env.options.pay'"),
        ({"across": "env.options.pay", "by": "env.options.toll", "metric": "kl"}, "No run has"),
        ({"across": [TASK, "env.options.pay"], "by": "env.options.toll"}, "no finished run of"),
        ({"across": TASK, "scale": {"note = x": [0, 1]}}, "none for note = y"),
        ({"across": TASK, "rename": {"pay = 1": "pay = 3"}}, "one label"),
        ({"across": TASK, "rename": {"pay=1": "a"}}, "Did you mean 'pay = 1'"),
    ],
)
def test_what_cannot_be_compared_is_refused(sweeps, tmp_path, options, message):
    with pytest.raises(rlsys.InputError, match=message):
        rlsys.stats(sweeps, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_metrics_are_a_table_with_the_settings_of_a_sweep(sweeps, tmp_path):
    run = min(sweeps.glob("low/runs/*"))
    assert rlsys.read_metrics(run).to_pylist() == Run.open(run).metrics()
    table = rlsys.read_metrics(sweeps / "high")
    assert table.column_names[:4] == ["run", TASK, "seed", "iteration"]
    rows = table.select([TASK, "seed", "steps", "info_cost"]).to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == [
        (note, seed, steps, 14) for note in "xy" for seed in (0, 1) for steps in (2, 4)
    ]
    both = rlsys.read_metrics(sweeps).group_by("env.options.pay").aggregate([("return", "mean")])
    assert sorted(zip(*both.to_pydict().values(), strict=True)) == [(1, 2), (3, 6)]

    for steps in ([1, 3], [3]):
        how = {"seeds": 1, "workers": 0, "resume": True}
        rlsys.sweep(JOB, grid={"steps": steps}, out=tmp_path / "sweep", **how)
    table = rlsys.read_metrics(tmp_path / "sweep").select(["job.steps", "steps"])
    assert table.to_pydict() == {"job.steps": [3, 3], "steps": [2, 4]}
    with pytest.raises(rlsys.InputError, match="no run at"):
        rlsys.read_metrics(tmp_path / "absent")


def test_compare_gives_the_difference_of_a_logged_cost():
    keys = {"env.options.fine": 4}
    found = rlsys.compare(lambda _: 1, lambda _: 0, JOB, keys, scenarios=4, workers=0)
    assert (found["a"]["info_cost"], found["info"]["info_cost"]["difference"]) == (10, 8)
