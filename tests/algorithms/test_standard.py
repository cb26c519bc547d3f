"""`preset = "standard"` against Stable-Baselines3 itself, and PPO's schedules."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

import rlsys
from rlsys.algorithms import ActorCritic, Batch, Guidance, Parameters, Parts, Stream, stream
from rlsys.algorithms.ppo.additions import Schedule
from rlsys.algorithms.ppo.config import PPOConfig
from rlsys.job.load import load_job
from rlsys.sampling.lanes import SegmentRequest
from rlsys.sampling.places import LaneShard
from rlsys.store.run import Run
from rlsys.training.preparation import Preparation


class Noise(gymnasium.Env):
    """Pictures of noise, and a reward for the action that one pixel names."""

    observation_space = spaces.Box(0, 255, (4, 64, 64), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        seen = self.np_random.integers(256, size=(4, 64, 64), dtype=np.uint8)
        return seen, float(action == seen[0, 0, 0] % 3), bool(seen[0, 0, 1] < 30), False, {}


class Recorded(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(gymnasium.make(env) if isinstance(env, str) else env())
        self.steps = []

    def step(self, action):
        self.steps.append(answer := self.env.step(action))
        return answer


def prepared(env, keys):
    job = load_job({"env.id": env, "algorithm.preset": "standard", **keys})
    with closing(Preparation(job)) as found:
        return found


def their_weights(policy):
    """Return the actor's layers, any log deviations and then the critic's, each as we hold it."""

    def flat(*modules, turn):
        found = (each for module in modules for each in module.parameters())
        return [each.detach().numpy().T if turn else each.detach().numpy() for each in found]

    if pictures := hasattr(policy.features_extractor, "cnn"):
        actor, critic = [policy.features_extractor], []
    else:
        actor, critic = [policy.mlp_extractor.policy_net], [policy.mlp_extractor.value_net]
    own = [policy.log_std.detach().numpy()] if hasattr(policy, "log_std") else []
    actor = flat(*actor, policy.action_net, turn=not pictures)
    return [*actor, *own, *flat(*critic, policy.value_net, turn=not pictures)]


def joined(parts):
    return np.concatenate([part.ravel() for part in parts])


def our_batch(model, envs, flags):
    """Return what Stable-Baselines3 has just collected, without its values or advantages."""
    buffer = model.rollout_buffer
    seen, rewards, terminated, truncated = (
        np.array([[step[part] for step in env.steps] for env in envs]).swapaxes(0, 1)
        for part in range(4)
    )
    at, nothing = np.arange(rewards.size).reshape(rewards.shape), np.zeros(rewards.shape)
    features = np.concatenate([*buffer.observations, *seen])
    samples = buffer.actions[..., 0].astype(int) if flags else buffer.actions.copy()
    return Batch(
        *(features, np.zeros((len(features), 0)), at, at + at.size, samples, samples),
        *(buffer.log_probs.copy(), rewards, nothing, nothing, terminated, terminated | truncated),
        *(np.ones(at.shape, bool), *np.ones((2, *at.shape, flags), bool), {}),
    )


SCALED = {"algorithm.scale_critic": True, "rollout.lanes": 4}
SCHEDULED = {"schedule": "linear", "schedule_steps": 1500, "scheduled": ["learning_rate", "clip"]}
#: The environment, our keys of `[algorithm]`, the lanes and the segment, and their arguments.
CASES = {
    "the defaults": ("CartPole-v1", {}, (), {}),
    "time limits, a short last minibatch, entropy and schedules": (
        "Pendulum-v1",
        {"entropy": 0.01, "epochs": 3, **SCHEDULED},
        (2, 230),
        {"ent_coef": 0.01, "n_epochs": 3}
        | {"learning_rate": lambda left: 3e-4 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "a target KL that ends the update": (
        "Hopper-v5",
        {"target_kl": 0.004, "standardize": "none"},
        (1, 256),
        {"target_kl": 0.004, "normalize_advantage": False},
    ),
    "pictures": (Noise, {"epochs": 1, "minibatch": 16}, (2, 16), {"n_epochs": 1, "batch_size": 16}),
}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("case", CASES)
def test_an_update_equals_that_of_stable_baselines3(case, monkeypatch):
    env, own, shape, arguments = CASES[case]
    keys = {f"algorithm.{key}": value for key, value in own.items()}
    keys |= dict(zip(("rollout.lanes", "rollout.segment"), shape, strict=False))
    ppo, first = (found := prepared(env, keys)).algorithm, found.parameters
    envs = [Recorded(env) for _ in range(shape[0] if shape else 1)]
    model = stable_baselines3.PPO(
        "CnnPolicy" if env is Noise else "MlpPolicy",
        DummyVecEnv([lambda each=each: each for each in envs]),
        **arguments | ({"n_steps": shape[1]} if shape else {}),
        seed=0,
        device="cpu",
    )
    assert (len(envs), model.n_steps) == (found.job.rollout.lanes, found.job.rollout.segment)
    model.set_logger(Logger(None, []))
    layers, learner = their_weights(model.policy), ppo.new_learner(first)

    # First weights are drawn alike: each of our layers has the singular values of theirs.
    sizes = np.cumsum([layer.size for layer in layers])
    ours = np.hsplit(np.concatenate([first.weights, learner["critic"]]), sizes[:-1])
    for mine, theirs in zip(ours, layers, strict=True):
        both = (np.linalg.svdvals(each.reshape(len(theirs), -1)) for each in (mine, theirs))
        np.testing.assert_allclose(*both, atol=1e-5)

    before, size, generator = joined(layers), len(first.weights), stream(0, Stream.LEARNER, 1, 0)
    _, callback = model._setup_learn(1500)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    batch = our_batch(model, envs, getattr(model.action_space, "n", 0))
    model._update_current_progress_remaining(model.num_timesteps, 1500)
    monkeypatch.setattr(np.random, "permutation", generator.permutation)
    model.train()

    learner["critic"] = before[size:]
    state = ppo.first_state(Parameters(before[:size], first.moments))
    state, _ = ppo.update(learner, state, Parts([batch], range(1), 1), Guidance(), 0)
    after = joined(their_weights(model.policy))
    assert np.abs(after - before).max() > 4e-4
    found = np.concatenate([state["policy"].weights, learner["critic"]])
    np.testing.assert_allclose(found, after, rtol=0, atol=1e-5)
    steps = {int(each["step"]) for each in model.policy.optimizer.state.values()}
    assert steps == {learner["optimizer"].steps}
    assert "target_kl" not in own or 1 < learner["optimizer"].steps < 40


def test_the_preset_acts_in_the_actions_own_units_and_ignores_masks():
    policy = (found := prepared("Pendulum-v1", {})).policy
    policy.load(found.parameters)
    assert policy.distribution.actions(np.array([[1.5], [-3.0]])).tolist() == [[1.5], [-2.0]]
    assert not prepared("Taxi", {}).setup.task.env_factory.masks
    assert prepared("Taxi", {"env.masks": True}).setup.task.env_factory.masks


def test_the_critics_last_layer_is_its_own_in_a_shared_network():
    policy = prepared(Noise, {}).policy
    critic = torch.tensor(ActorCritic(policy).initial_value(np.random.default_rng(0)))
    assert (len(critic), float(critic.norm()), critic[-1]) == (513, pytest.approx(1), 0)


def test_a_standard_run_has_full_batches_resumes_exactly_and_keeps_its_preset(tmp_path):
    job = {"env.id": "Pendulum-v1", "algorithm": {"preset": "standard", "epochs": 2}}
    job |= {"rollout": {"lanes": 4, "segment": 48}, "algorithm.learners": 2}
    whole = rlsys.train(job, {"steps": 576}, workers=0, out=tmp_path / "whole")
    rlsys.train(job, {"steps": 192}, workers=0, out=tmp_path / "run")
    resumed = rlsys.train(
        "Pendulum-v1", {"steps": 576}, workers=0, out=tmp_path / "run", resume=True
    )
    assert resumed.digest == whole.digest
    rows = [(row["steps"], row["learning_rate"]) for row in Run.open(whole.run).metrics()]
    assert rows == [(192, 3e-4), (384, 3e-4), (576, 3e-4)]


@pytest.mark.parametrize(
    ("curve", "shares"),
    [("linear", [0.75, 0.5, 0.25, 0, 0]), ("cosine", [0.85355, 0.5, 0.14645, 0, 0])],
)
@pytest.mark.parametrize("end", [0.0, 0.1])
def test_a_schedule_runs_over_its_own_steps(curve, shares, end, tmp_path):
    keys = {"schedule": curve, "schedule_steps": 64, "schedule_end": end, "target_kl": 0}
    job = {"env.id": "CartPole-v1", "steps": 80, "rollout": {"lanes": 2, "segment": 8}}
    run = rlsys.train({**job, "algorithm": keys}, workers=0, out=tmp_path / "run").run
    rates = [row["learning_rate"] / 1e-3 for row in Run.open(run).metrics()]
    assert rates == pytest.approx([end + (1 - end) * share for share in shares], abs=1e-5)


def test_the_additions_for_short_runs_fade_and_a_confident_policy_gets_a_smaller_target():
    def schedule(steps, entropy=None):
        return Schedule(PPOConfig(boldness=0.0), steps, 0, False, entropy)

    assert [schedule(0).refreshes(epoch) for epoch in range(5)] == [0, 0, 1, 0, 1]
    assert not schedule(60_000).refreshes(2)
    critics = [schedule(steps).learning_rates(2e-3, False)[1] for steps in (0, 30_000, 10**9)]
    assert critics == pytest.approx([5e-3, 3e-3, 1e-3], rel=1e-3)
    for entropy, share in ((None, 1), (1.2, 1), (0.5, 0.25), (0.0, 0.15)):
        stops = [schedule(0, entropy).stops_early(2 * 0.018 * share * off) for off in (0.99, 1.01)]
        assert stops == [False, True]


def test_refreshed_advantages_are_those_of_the_newer_critic_on_the_same_scale():
    ppo, first = (found := prepared("Pendulum-v1", SCALED)).algorithm, found.parameters
    batch = ppo.sampler.segments(SegmentRequest(first, 1), LaneShard(0, 4))[0]
    learner, parts = ppo.new_learner(first) | {"updates": 1}, Parts([batch], range(1), 1)
    weights = np.concatenate([first.weights, learner["critic"]])
    (before,), _ = ppo._samples(learner, weights, parts, Guidance())
    centre, unit = learner["critic_scale"]
    # A critic that says 2 everywhere, and another actor.
    weights = np.concatenate([first.weights + 0.1, 0 * learner["critic"][1:], [2]], dtype="f")
    (after,), _ = ppo._samples(learner, weights, parts, Guidance(), [before])
    targets = batch.rewards[0] + 0.99 * (centre + 2 * unit)
    np.testing.assert_allclose(after.targets, (targets - centre) / unit, rtol=1e-5)
    np.testing.assert_allclose(after.advantages, targets - (centre + 2 * unit), rtol=1e-4)
    assert after.old_log_probabilities is before.old_log_probabilities


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"algorithm.gamma": 0.9}, "it is 'algorithm.discount'"),
        ({"gamma": 0.9}, "it is 'algorithm.discount'"),
        ({"algorithm.n_steps": 8}, "it is 'rollout.segment'"),
        ({"rollout.n_envs": 8}, "it is 'rollout.lanes'"),
        ({"algorithm.vf_coef": 1}, "'algorithm.value_weight', and is twice"),
        ({"algorithm.clip_range_vf": 1}, "does not clip the value loss"),
        ({"algorithm.name": "reinforce", "algorithm.clip_range": 1}, "(Choose from|Did you mean)"),
        ({"algorithm.schedule": "linear"}, "Set algorithm.schedule_steps"),
        ({"algorithm.schedule_steps": 5}, "needs a curve"),
        ({"algorithm.preset": "sb3"}, "'default' or 'standard'"),
    ],
)
def test_an_error_gives_our_key(keys, told, tmp_path):
    with pytest.raises(rlsys.InputError, match=told):
        rlsys.train("CartPole-v1", keys, workers=0, out=tmp_path / "run")
