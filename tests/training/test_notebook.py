"""A real notebook, whose environment, wrapper, network and curriculum are defined in its cells."""

import json

import nbformat
from nbclient import NotebookClient

CELLS = (
    """
import json
import gymnasium, numpy as np, torch, rlsys
from gymnasium import spaces

class Reach(gymnasium.Env):
    observation_space = spaces.Dict({"at": spaces.Box(-1, 1), "goal": spaces.Box(-1, 1)})
    action_space = spaces.Box(-1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.t = np.zeros(1, "f"), 0
        self.goal = self.np_random.uniform(-1, 1, 1).astype("f") * (options or {"far": 1})["far"]
        return {"at": self.at, "goal": self.goal}, {}

    def step(self, action):
        self.at, self.t = np.clip(self.at + action / 4, -1, 1), self.t + 1
        gap = abs(float((self.at - self.goal)[0]))
        return {"at": self.at, "goal": self.goal}, -gap, self.t == 9, False, {"gap": gap}

class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
""",
    """
class Network(torch.nn.Module):
    def __init__(self, observation_space, outputs, role):
        super().__init__()
        self.layer = torch.nn.Linear(1, outputs, bias=role == "critic")

    def forward(self, parts):
        return self.layer(parts["goal"] - parts["at"])

def widening(options, metrics):
    return {"far": 0.5 if options is None else min(1, options["far"] + metrics["kl"] + 0.1)}

job = {
    "steps": 140,
    "env": {"id": Reach, "wrappers": [Doubled], "curriculum": widening, "log_info": ["gap"]},
    "policy": {"body": Network},
    "rollout": {"lanes": 4, "shard_size": 2, "segment": 7},
}
""",
    'shared = rlsys.train(job, workers=2, out="shared")',
    """
alone = rlsys.train(job, workers=0, out="alone", progress=False)
played = rlsys.evaluate(rlsys.load_policy("shared"), scenarios=2)
print(json.dumps([shared.digest, alone.digest, shared.reproducible, played]))
""",
)


def test_a_notebook_trains_on_workers_and_shows_a_bar(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    NotebookClient(notebook, timeout=500, startup_timeout=300).execute(cwd=tmp_path)

    (bar,) = (each for each in notebook.cells[2].outputs if each.output_type == "display_data")
    assert bar.data["text/html"].startswith('<progress value="1.0000"></progress> 140 of 140 steps')
    printed = [each.text for each in notebook.cells[3].outputs if each.name == "stdout"]
    shared, alone, reproducible, played = json.loads("".join(printed))
    assert shared == alone == played["digest"] and reproducible
    assert abs(played["return"] + 2 * played["info_gap"]) < 1e-9
