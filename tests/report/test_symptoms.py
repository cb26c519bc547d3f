import re

import numpy as np
import pytest

import rlsys
from rlsys.report.curves import Record
from rlsys.report.symptoms import symptoms
from rlsys.store.run import Run

RISING, EVEN = np.linspace(10, 100, 50), np.ones(50)
HEALTHY = {"return": RISING, "return_std": 9, "entropy": 0.4, "explained_variance": 0.8}


@pytest.mark.parametrize(
    ("metrics", "timings", "said"),
    [
        ({}, {}, None),
        ({"entropy": 0.01}, {}, "entropy has collapsed"),
        ({"entropy": 0.01, "success_rate": 1}, {}, None),
        ({"explained_variance": -0.1}, {}, "critic explains next to nothing"),
        ({"explained_variance": -0.1, "return_std": 0}, {}, None),
        ({"entropy": 0.01, "temperature": 0.01}, {}, None),
        ({"temperature": RISING}, {}, "temperature has risen"),
        ({"q_value": 50, "reward_scale": 1, "step_reward_abs": 1}, {}, None),
        ({"q_value": 500, "reward_scale": 1, "step_reward_abs": 1}, {}, "Q-values have diverged"),
        ({"return": -200, "return_std": 0}, {}, "Every episode returned -200"),
        ({"return": np.nan}, {}, "No episode has ended"),
        ({"return": np.where(RISING < 80, RISING, 12)}, {}, "return fell"),
        ({"return": 50 - RISING / 100}, {}, "has not risen"),
        ({}, {"simulator": 1, "learner": 0.9}, "75% of their time. The learner"),
        ({}, {"simulator": 1}, "too little for them"),
        ({}, {"simulator": 0.1, "workers": 1}, None),
    ],
)
def test_each_symptom_is_named_alone(pole, metrics, timings, said):
    record = Record(Run.open(pole))
    record.metrics = {k: v * EVEN for k, v in {"iteration": 50, **HEALTHY, **metrics}.items()}
    record.rows = [
        {"length": 10, "dropped": 0, "steps": 400 * n, "episodes": 40 * n}
        | {k: None if np.isnan(v[n - 1]) else v[n - 1] for k, v in record.metrics.items()}
        | {"iteration": n}
        for n in range(1, 51)
    ]
    record.timings = {
        k: v * EVEN for k, v in {"wall": 1, "workers": 4, "simulator": 3, **timings}.items()
    }
    assert [said in text for text in symptoms(record)] == [True] * bool(said)


def test_a_page_plots_every_metric_and_names_a_real_collapse(tmp_path, monkeypatch):
    monkeypatch.setattr("rlsys.report.page.to_svg", lambda _: "")  # Other tests draw such plots.
    settings = {"steps": 1500, "rollout.episodes": 4, "algorithm.learning_rate": 1.0}
    settings |= {"evaluation.every": 5, "evaluation.scenarios": 2, "evaluation.actions": "greedy"}
    run = rlsys.train("cartpole", settings, workers=0, out=tmp_path / "run").run
    rlsys.make_report(run, out=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    captions = re.findall(r"<figcaption>(.*?)</figcaption>", page)
    logged = {k for row in Run.open(run).metrics() for k, v in row.items() if v is not None}
    assert logged - set(re.findall(r"\w+", " ".join(captions))) <= {"iteration", "steps"}
    assert "return, evaluation_return" in captions[0]
    assert "entropy has collapsed" in page
