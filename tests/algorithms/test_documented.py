"""The manual's algorithms work, and the built-in ones use only what it documents."""

import ast
import re

import pytest
from commands import ROOT

import rlsys

PAGE = (ROOT / "docs" / "your-algorithm.md").read_text()
DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", PAGE))))
OURS = {"on", "policy", "distribution", "network", "sampler", "batch", "rollout", "task", "model"}
OURS |= {"steps", "actor", "replay_buffer"}
FOLDER = ROOT / "rlsys" / "algorithms"


@pytest.mark.parametrize(
    "name",
    [
        "ppo/algorithm",
        "ppo/additions",
        "ppo/config",
        "reinforce",
        "pegasus",
        "qlearning",
        "sac",
        "dqn",
    ],
)
def test_a_built_in_algorithm_uses_only_documented_names(name):
    used, keys = set(), set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/jobs.md").read_text(), re.M))
    for node in ast.walk(ast.parse((FOLDER / f"{name}.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rlsys"):
            assert node.module == "rlsys.algorithms" or ".ppo" in node.module
            used |= {each.name for each in node.names if node.module == "rlsys.algorithms"}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value).split(".")[-1] in OURS:
            used.add(node.attr)
    assert used
    assert used - DOCUMENTED - keys == set()


def test_the_dqn_on_its_page_learns_and_resumes(tmp_path):
    (tmp_path / "page_dqn.py").write_text(re.findall(r"```python\n(.*?)```", PAGE, re.S)[1])
    (job := tmp_path / "job.toml").write_text(
        'env.id = "CartPole-v1"\nalgorithm.name = "page_dqn:DQN"'
    )

    def train(out, steps):
        return rlsys.train(job, {"steps": steps}, workers=0, out=tmp_path / out, resume=True)

    early = train("run", 768)
    assert [train("parts", steps) for steps in (256, 768)][-1].digest == early.digest
    assert train("run", 4000).reproducible
    assert rlsys.evaluate(early.run, scenarios=10, workers=0)["return"] > 100
