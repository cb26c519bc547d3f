import json
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from commands import ROOT
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st
from small import train
from tiny_runs import tiny
from torch import nn
from typer.testing import CliRunner

import rlsys
from rlsys.cli import app
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.spaces import is_text, leaves, part_of
from rlsys.exchange.onnx_model import onnx_model
from rlsys.job.load import load_job
from rlsys.job.policy import PolicyConfig
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec
from rlsys.store.run import Run

PROGRAM, *HELPERS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
exec("".join(HELPERS), documented := {})

VECTOR, THREE = spaces.Box(-9, 9, (4,)), spaces.Discrete(3, start=-1)
GRID, SCREEN = spaces.Box(0, 10, (11, 11, 3), np.uint8), spaces.Box(3, 200, (2, 48, 50), np.uint8)
PARTS = [
    VECTOR,
    THREE,
    spaces.Box(0, np.inf, (), np.float64),
    spaces.Box(-2, 5, (2, 2), np.int32),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 0]]),
    spaces.MultiBinary(2),
]
MIXED = spaces.Tuple([spaces.Dict(a=PARTS[3], b=PARTS[4]), THREE, VECTOR, PARTS[5], PARTS[2]])
ALL = spaces.Dict(
    a=GRID, b=spaces.Text(9, charset="ab c"), c=SCREEN, d=MIXED, e=spaces.Box(0, 1, (16, 16))
)
plain = st.sampled_from(PARTS)
any_space = plain | st.builds(spaces.Tuple, st.lists(plain, min_size=1, max_size=3))


def own(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), outputs), nn.LayerNorm(outputs))


class Moody(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)

    def forward(self, x):
        return super().forward(x) * (2 if x.sum() > 0 else 1)


def made_up(observations, actions, body, folder=Path(__file__).parent):
    config = PolicyConfig(body=body, hidden=[5, 4], centre_images=body == "cnn")
    policy = Policy(PolicySpec(config, observations, actions, None, False, folder))
    weights, moments = policy.initial(generator := np.random.default_rng(0))
    nudge = 0.2 * generator.standard_normal(len(weights), np.float32)
    parameters = rlsys.Parameters(weights + nudge, generator.uniform(0.5, 2, moments.shape))
    policy.load(parameters)
    return policy, parameters


class Deployed:
    """Uses a model by its documented names alone."""

    def __init__(self, model, space):
        self.session, self.space = onnxruntime.InferenceSession(model), space
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.memory = "memory" in self.inputs and np.zeros((1, self.inputs["memory"].shape[1]))

    def __call__(self, observation, mask=None):
        given = {"action_mask": [mask], "memory": self.memory}
        for path, part in leaves(self.space).items():
            value = part_of(observation, path)
            value = documented["text_vector"](value) if is_text(part) else value
            given[".".join(map(str, ["observation", *path]))] = [value]
        kinds = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
        feed = {name: np.array(given[name], kinds[end.type]) for name, end in self.inputs.items()}
        names = [each.name for each in self.session.get_outputs()]
        found = dict(zip(names, self.session.run(None, feed), strict=True))
        self.memory = found.get("next_memory")
        return found


def assert_same(found, action, space):
    for path, part in leaves(space).items():
        (theirs,) = found[".".join(map(str, ["action", *path]))]
        assert theirs.shape == part.shape
        np.testing.assert_allclose(theirs, part_of(action, path), 1e-4, 1e-4)


@settings(max_examples=8)
@given(any_space, any_space, st.sampled_from(["linear", "mlp", "recurrent"]))
@example(ALL, MIXED, "cnn")
@example(ALL, THREE, "recurrent")
@example(ALL, VECTOR, "mlp")
@example(SCREEN, THREE, "cnn")
@example(SCREEN, THREE, "mlp")
@example(SCREEN, THREE, "test_onnx:own")
@example(GRID, THREE, "cnn")
@example(spaces.Box(-2, 5, (3,), np.int32), THREE, "table")
@example(spaces.MultiDiscrete([2, 3]), THREE, "table")
@example(spaces.Text(9, charset="ab c"), THREE, "mlp")
def test_a_model_acts_as_its_policy_in_any_space(observations, actions, body):
    policy, parameters = made_up(observations, actions, body)
    deployed = Deployed(onnx_model(policy.spec, parameters, False, {})[0], observations)
    observations.seed(1)
    for observation in (observations.sample() for _ in range(8)):
        assert_same(deployed(observation), policy(observation), actions)


@pytest.mark.parametrize(
    ("job", "changes", "inputs"),
    [
        ("helicopter-belief", {}, ["observation", "memory"]),
        ("tiger", {"policy.body": "recurrent"}, ["observation", "memory"]),
        ("cartpole", {"env.id": "Taxi"}, ["observation", "action_mask"]),
    ],
)
def test_a_run_plays_the_same_episode_with_beliefs_and_masks(job, changes, inputs, tmp_path):
    changes = {"steps": 100, "rollout.episodes": 2, "rollout.horizon": 20, **changes}
    changes |= {"algorithm.name": "reinforce", "evaluation.horizon": 20}
    run = rlsys.train(job, changes, workers=0, out=tmp_path / "run").run
    made = rlsys.export(run, out=tmp_path / "policy.onnx")
    assert list(made["inputs"]) == inputs
    config, policy = load_job(job, changes).env, rlsys.load_policy(run)
    env = gymnasium.make(config.id, **config.options)
    deployed, (seen, info) = Deployed(made["out"], env.observation_space), env.reset(seed=0)
    for _ in range(25):
        action = policy(seen, mask=info.get("action_mask"))
        assert_same(deployed(seen, info.get("action_mask")), action, env.action_space)
        seen, *_, info = env.step(action)


def test_a_mask_in_the_observation_is_heeded(tmp_path):
    from kinds.shaped import Shaped

    seen = spaces.Dict(action_mask=spaces.Box(1, 1, (3,), np.int8), x=VECTOR)
    changes = {"env.id": partial(Shaped, seen, THREE)}
    run = rlsys.train("cartpole", tiny("ppo", **changes), workers=0, out=tmp_path / "run").run
    deployed = Deployed(rlsys.export(run, out=tmp_path / "policy.onnx")["out"], seen)
    found = [deployed({"action_mask": mask, "x": np.zeros(4)})["action"][0] for mask in np.eye(3)]
    assert found == [-1, 0, 1]


def test_the_documented_program_needs_neither_rlsys_nor_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rlsys.train("cartpole", {"steps": 1500}, workers=0, out="run")
    assert "policy.onnx" in CliRunner().invoke(app, ["export", "run"]).stdout
    without = "import sys; sys.modules.update(rlsys=None, torch=None, onnx=None)\n"
    total = float(subprocess.check_output([sys.executable, "-c", without + PROGRAM]))
    env, policy, steps = gymnasium.make("CartPole-v1"), rlsys.load_policy("run"), 1
    step = env.step(policy(env.reset(seed=0)[0]))
    while not any(step[2:4]):
        step, steps = env.step(policy(step[0])), steps + 1
    assert total == steps

    made, model = rlsys.export("run@best"), onnx.load("policy.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {each.key: each.value for each in model.metadata_props}["digest"] == made["digest"]
    model.doc_string = "edited"
    onnx.save(model, "policy.onnx")
    with pytest.raises(rlsys.InputError, match="edited"):
        rlsys.export("run")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(rlsys.InputError, match=re.escape("pip install 'rlsys[onnx]'")):
        rlsys.export("run", out="other.onnx")


def test_a_body_that_cannot_be_traced_is_refused():
    policy, parameters = made_up(VECTOR, THREE, "test_onnx:Moody")
    with pytest.raises(rlsys.InputError, match="differ from the policy's"):
        onnx_model(policy.spec, parameters, False, {})


class Guesser(gymnasium.Env):
    """Pays for any action but the last one, which cannot be seen. A fixed action earns 1 of 20."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), THREE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.taken = [None]
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.taken.append(action)
        reward = float(action != self.taken[-2])
        return np.ones(1, np.float32), reward, False, len(self.taken) > 20, {}


def metadata(path):
    return {each.key: each.value for each in onnx.load(path).metadata_props}


def test_a_policy_that_must_sample_is_exported_with_that_word(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gymnasium.register("Guesser-v0", Guesser)
    for name, changes in {"auto": {}, "greedy": {"evaluation.actions": "greedy"}}.items():
        keys = tiny("ppo", **{"env.id": "Guesser-v0", "steps": 1, **changes})
        rlsys.train("cartpole", keys, workers=0, out=name)
    assert rlsys.evaluate("auto", scenarios=2, workers=0)["actions"] == "sampled"
    assert "must sample" in CliRunner().invoke(app, ["export", "auto"]).stdout
    assert metadata("policy.onnx")["actions"] == "sampled"
    assert "must sample" in metadata("policy.onnx")["warning"]
    made = json.loads(CliRunner().invoke(app, ["export", "greedy", "--json"]).stdout)
    assert (made["actions"], made["warnings"]) == ("greedy", [])

    del gymnasium.registry["Guesser-v0"]
    made = rlsys.export("auto")
    assert made["actions"] == metadata("policy.onnx")["actions"] == "unknown"
    assert "Guesser-v0" in made["warnings"][0]
    assert rlsys.export("auto", sample=True)["actions"] == "sampled"


def test_the_documented_sampler_draws_as_the_policy_does():
    moves = spaces.Tuple([spaces.Box(10, 50, (1,)), THREE, PARTS[3], PARTS[2], spaces.Discrete(2)])
    policy, parameters = made_up(VECTOR, moves, "mlp")
    model = onnxruntime.InferenceSession(onnx_model(policy.spec, parameters, False, {})[0])
    feed, rng, count = {"observation": np.ones((1, 4), np.float32)}, np.random.default_rng(0), 1500
    theirs = np.array([documented["sample"](model, feed, rng) for _ in range(count)])
    own = Policy(policy.spec, greedy=False)
    own.load(parameters)
    own.begin(Shard(0, Purpose.PROBE, 0, count).scenarios(), 1)
    ours = own.act(np.ones((count, 4), np.float32), np.arange(count), None).actions
    assert (np.abs(theirs.mean(0) - ours.mean(0)) <= 0.15 * ours.std(0)).all()
    np.testing.assert_allclose(theirs.std(0), ours.std(0), rtol=0.15)


def test_a_policy_that_recorded_masks_needs_one_in_any_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rlsys.train("cartpole", tiny("ppo", steps=1), workers=0, out="run")
    ((name, (spec, parameters)),) = Run.open("run").policies().items()
    recorded = {name: (replace(spec, masked=True), parameters)}
    monkeypatch.setattr(Run, "policies", lambda *_: recorded)
    assert "action_mask" in rlsys.export("run", sample=False)["inputs"]
    with pytest.raises(rlsys.InputError, match="Drop --no-masks"):
        rlsys.export("run", masks=False)


@pytest.mark.parametrize("options", [{"offset": 1.7e12, "dtype": "float64"}, {"wild": 1e30}])
def test_a_model_keeps_large_offsets_and_outliers(options, tmp_path):
    run = train(tmp_path / "run", "sensors:Gauge-v0", "ppo", 1500, **options).run
    rlsys.export(run, out=tmp_path / "model.onnx", sample=False)
    session, policy = onnxruntime.InferenceSession(tmp_path / "model.onnx"), rlsys.load_policy(run)
    seen = options.get("offset", 0) + np.array([[-0.5], [0.5], [1e30]])
    seen = seen.astype(options.get("dtype", "float32"))
    (actions,) = session.run(["action"], {"observation": seen})
    assert actions.tolist() == [policy(each) for each in seen] == [0, 1, 1]
