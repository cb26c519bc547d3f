"""SAC, DQN and the shipped TD3: their losses, that they learn, and their use with each feature."""

import shutil

import gymnasium
import numpy as np
import pytest
import torch
from commands import ROOT
from gymnasium import spaces
from in_process import printed
from tiny_runs import play_again

import rlsys
from rlsys.algorithms import EpsilonGreedy, Minibatch, Optimizer, SquashedGaussian, dqn, sac
from rlsys.commands.recommending import recommended
from rlsys.job.policy import PolicyConfig
from rlsys.policies.spec import PolicySpec
from rlsys.policies.torch_distributions import masked
from rlsys.sampling.guide import Guidance, Shaping
from rlsys.store.run import Run
from rlsys.training.preparation import Preparation
from rlsys.training.worker import TrainingWorker

SMALL = {"policy.hidden": [16], "algorithm.minibatch": 16, "algorithm.learning_starts": 20}
SMALL |= {"algorithm.updates_per_step": 0.1, "rollout.lanes": 4, "rollout.segment": 8}
#: Enough to learn an easy task in a few hundred gradient steps.
QUICK = {"policy.hidden": [32], "algorithm.minibatch": 64, "algorithm.learning_rate": 0.01}
QUICK |= {"algorithm.learning_starts": 200, "algorithm.updates_per_step": 0.25}


def train(out, env, name, steps, keys=SMALL, more=None, options=None, **arguments):
    job = {
        "steps": steps,
        "env": {"id": env, "options": options or {}},
        "algorithm": {"name": name},
    }
    return rlsys.train(job, keys | (more or {}), workers=0, out=out, resume=True, **arguments)


def evaluated(run, scenarios=20):
    greedy = {"evaluation.actions": "greedy"}
    return rlsys.evaluate(run.run, overrides=greedy, scenarios=scenarios, workers=0)


def steps_of(**given):
    return Minibatch(
        **dict.fromkeys(Minibatch._fields) | {k: torch.tensor(v) for k, v in given.items()}
    )


def test_sacs_losses_are_their_equations():
    q, log_p = torch.tensor([[1.0, 5.0], [2.0, 3.0]]), torch.tensor([-2.0, 4.0])
    values = sac.soft_values(q, log_p, 0.5)
    assert values.tolist() == [1 + 1, 3 - 2]
    assert sac.actor_loss(q, log_p, 0.5) == -1.5
    steps = steps_of(rewards=[1.0, 2.0], discounts=[0.5, 0.0])
    # The targets are 1 + 0.5 · 2 and 2, and each critic's loss is least at their histograms.
    wanted = sac.histograms(torch.tensor([2.0, 2.0]))
    logits = (wanted + 1e-12).log().expand(2, -1, -1).clone().requires_grad_()
    (loss := sac.critic_loss(logits, steps, values)).backward()
    assert loss.item() == pytest.approx(2 * torch.special.entr(wanted[0]).sum().item(), rel=1e-4)
    assert logits.grad.abs().max() < 1e-6


def test_a_histogram_has_its_value_as_its_mean_and_stays_whole_beyond_the_bins():
    values = torch.rand(200, generator=torch.Generator().manual_seed(0)) * 8.8 - 4.4
    torch.testing.assert_close(
        sac.q_values(sac.histograms(values).log()), values, atol=1e-3, rtol=0
    )
    beyond = sac.histograms(torch.tensor([-1e9, 1e9]))
    assert beyond.sum(1).tolist() == pytest.approx([1, 1])
    assert sac.q_values(beyond.log()).tolist() == pytest.approx([-5, 5], abs=0.15)


def test_dqn_values_the_trained_networks_allowed_choice_by_the_target():
    assert dqn.q_values(torch.tensor([[1.0, 3.0, 10.0]])).tolist() == [[9, 11]]
    q, ours, targets = torch.tensor([[[1.0, 3.0, 9.0]], [[9.0, 2.0, 1.0]], [[50.0, 4.0, 8.0]]])
    masks = {"masks": [[True, True, False]], "next_masks": [[False, True, True]]}
    steps = steps_of(samples=[0], rewards=[1.0], discounts=[0.5], **masks)
    assert dqn.td_targets(q, ours, targets, steps, 0.25) == 1 + 0.5 * 4 - 0.25 * (3 - 1)
    assert dqn.imitation_loss(q, steps, torch.ones(1), margin=0.5) == 3 + 0.5 - 1


def test_the_squashed_gaussian_has_torchs_density_and_stays_finite_at_the_bounds():
    own, luck = SquashedGaussian(spaces.Box(-1, 1, (2,))), torch.Generator().manual_seed(0)
    means, noise = torch.randn(2, 9, 2, generator=luck, dtype=torch.float64)
    samples, log_p = own.draw(outputs := torch.cat([means, 0 * means], 1), noise)
    kinds = torch.distributions
    theirs = kinds.TransformedDistribution(kinds.Normal(means, 1), kinds.TanhTransform())
    torch.testing.assert_close(log_p, theirs.log_prob(samples).sum(1))
    torch.testing.assert_close(log_p, own.log_probability(outputs, own.sample(outputs, noise)))
    assert own.draw(torch.full((1, 4), 50.0), torch.ones(1, 2))[1].isfinite()


def test_epsilon_greedy_draws_as_often_as_it_says_and_never_what_is_forbidden():
    own = EpsilonGreedy(spaces.Discrete(4))
    own.schedule, allowed = (0.3,), torch.tensor([[True, False, True, True]])
    outputs = masked(torch.tensor([[0.0, 9.0, 2.0, 1.0, 99.0]]), allowed)
    noise = torch.randn(20_000, 4, generator=torch.Generator().manual_seed(0))
    shares = own.sample(outputs.expand(20_000, -1), noise).bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.1, 0, 0.8, 0.1], abs=0.01) and shares[1] == 0
    said = own.log_probability(outputs.expand(4, -1), torch.arange(4)).exp()
    assert said.tolist() == pytest.approx([0.1, 0, 0.8, 0.1])


def test_the_optimizer_is_adamw_in_any_memory_layout():
    start = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    ours = start.contiguous(memory_format=torch.channels_last).requires_grad_()
    optimizer, expected, first, second = Optimizer([ours], 0.1, 0.5), start, 0, 0
    for step in (1, 2, 3):
        optimizer.step((ours.flatten() ** 3).sum())
        gradient = 3 * expected**2
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        size = (second / (1 - 0.999**step)).sqrt() + 1e-8
        expected = 0.95 * expected - 0.1 * first / (1 - 0.9**step) / size
    torch.testing.assert_close(ours.detach(), expected)


@pytest.mark.parametrize("name", ["sac", "own_offpolicy:TD3"])
def test_it_learns_continuous_actions_from_a_folder_of_the_users(name, tmp_path):
    for file in ("own_offpolicy.py", "own-offpolicy.toml"):
        shutil.copy(ROOT / "jobs" / file, tmp_path)
    assert len((tmp_path / "own_offpolicy.py").read_text().splitlines()) <= 100
    keys = {"env.id": "kinds.goals:Follow", "algorithm.name": name, "steps": 1000, **QUICK}
    keys["algorithm.discount"] = 0.5
    run = rlsys.train(tmp_path / "own-offpolicy.toml", keys, workers=0, out=tmp_path / "run")
    assert run.reproducible and evaluated(run)["return"] > -0.8


def test_dqn_learns_under_masks(tmp_path):
    more = {"algorithm.exploration_steps": 500, "algorithm.discount": 0.5}
    run = train(tmp_path / "run", "kinds.gates:Gates", "dqn", 1000, QUICK, more)
    # The higher of two open gates out of four pays 7/3 on average, and a random one 1.5.
    assert evaluated(run, 50)["return"] == pytest.approx(7 * 7 / 3, abs=1)
    assert Run.open(run.run).metrics()[-1]["epsilon"] == 0.03


def test_hindsight_is_on_by_default_and_finds_goals_that_chance_does_not(tmp_path):
    more = {"algorithm.discount": 0.9, "algorithm.exploration_steps": 2000, "policy.hidden": [128]}
    more |= {"algorithm.minibatch": 128, "algorithm.tau": 0.1}
    assert (
        evaluated(train(tmp_path / "run", "kinds.goals:Bits", "dqn", 3500, QUICK, more))[
            "success_rate"
        ]
        >= 0.8
    )


KINDS = {
    "sac": ("Pendulum-v1", "sac", {}, {}),
    "dqn with goals": ("kinds.goals:Bits", "dqn", {}, {"bits": 3, "batches": False}),
    "sac on frames": ("kinds.films:Film-v0", "sac", {"algorithm.updates_per_step": 0.02}, {}),
    "dqn on a picture and words": ("kinds.orders:Orders", "dqn", {}, {}),
    "dqn with words and masks": ("kinds.gates:Gates", "dqn", {}, {"told": "key"}),
    "dqn on a table": ("CliffWalking-v1", "dqn", {"policy.body": "table"}, {}),
    "dqn on beliefs": ("rlsys/Tiger-v0", "dqn", {"policy.belief": True}, {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrapped_buffer_survives_a_lost_learner_and_an_extension(kind, tmp_path, monkeypatch):
    (env, name, more, options), calls, learn = KINDS[kind], [], TrainingWorker.learn
    more = more | {"algorithm.buffer_size": 70}
    calm = train(tmp_path / "calm", env, name, 224, SMALL, more, options)

    def unlucky(worker, *arguments):
        calls.append(result := learn(worker, *arguments))
        if len(calls) == 6:
            worker.__init__(worker._setup)
        return result

    monkeypatch.setattr(TrainingWorker, "learn", unlucky)
    for steps in (128, 224):
        stormy = train(tmp_path / "stormy", env, name, steps, SMALL, more, options)
    assert len(calls) > 7 and (stormy.digest, stormy.reproducible) == (calm.digest, True)
    assert (rows := Run.open(stormy.run).metrics()) == Run.open(calm.run).metrics()
    assert rows[-1]["buffer_steps"] == 70 and rows[-1]["critic_loss"] > 0
    assert rlsys.export(calm.run, out=tmp_path / "policy.onnx", sample=False)["difference"] < 1e-4


def test_chunks_are_written_once_and_only_ours_are_dropped(tmp_path):
    folder, written = tmp_path / "run" / "checkpoints", {}

    def look(*_):
        for path in folder.glob("chunk-*"):
            assert written.setdefault(path.name.split("-")[1], path.name) == path.name

    more = {"algorithm.buffer_size": 128, "runtime.checkpoint_every_s": 0}
    train(folder.parent, "CartPole-v1", "dqn", 64, SMALL, more, on_iteration=look)
    train(folder.parent, "CartPole-v1", "dqn", 256, SMALL, more, on_iteration=look)
    (stranger := folder / "chunk-mine.safetensors").write_text("mine")
    kept = Run.open(folder.parent).content["checkpoints"]
    (
        changed := folder.parent
        / min({*kept[0]["chunks"].values()} - {*kept[-1]["chunks"].values()})
    ).write_text("notes")
    run = train(folder.parent, "CartPole-v1", "dqn", 640, SMALL, more, on_iteration=look)
    listed = {
        name
        for each in Run.open(run.run).content["checkpoints"]
        for name in each["chunks"].values()
    }
    assert {*folder.glob("chunk-*")} == {
        stranger,
        changed,
        *(folder.parent / name for name in listed),
    }
    assert len(listed) < 16 < 32 < len(written)


def test_the_policy_loads_and_runs_are_swept_and_reported(tmp_path):
    job = {"steps": 96, "env": {"id": "Pendulum-v1"}, "algorithm": {"name": "sac"}}
    keys = SMALL | {"rollout.horizon": 10, "evaluation.horizon": 10, "evaluation.scenarios": 2}
    keys |= {"env.wrappers": [{"id": "FrameStackObservation", "stack_size": 2}]}
    grid = {"algorithm.learning_starts": [20, 1000]}
    del keys["algorithm.learning_starts"]
    rlsys.sweep(job, keys, out=tmp_path / "sweep", grid=grid, seeds=1, workers=0)
    runs = sorted(
        (tmp_path / "sweep" / "runs").iterdir(),
        key=lambda run: Run.open(run).metrics()[-1]["updates"],
    )
    env = gymnasium.wrappers.FrameStackObservation(gymnasium.make("Pendulum-v1"), 2)
    episode = next(iter(rlsys.rollouts(runs[1], episodes=1, greedy=True, workers=0)))
    assert np.abs(play_again(env, rlsys.load_policy(runs[1]), episode)).max() > 0
    rlsys.make_report(runs[1], out=tmp_path / "report.html")
    assert "critic_loss" in (tmp_path / "report.html").read_text()


def test_dqn_follows_a_route(tmp_path):
    more = {"route": {"explore_steps": 4000, "span": 6, "patience": 10}, "policy.body": "table"}
    more |= {"algorithm.discount": 0.9, "algorithm.exploration_steps": 1, "algorithm.epsilon": 0.2}
    run = train(tmp_path / "run", "kinds.vault:SavedVault-v0", "dqn", 4000, QUICK, more)
    assert evaluated(run, 4)["success_rate"] == 1


def test_a_guides_credit_steers_it_while_that_has_weight(tmp_path, monkeypatch):
    class Prefers(rlsys.Guide):
        credits = True

        def shape(self, stretch, discount):
            credit = np.where(stretch.mask, stretch.actions == 0, 0) * 1.0
            return Shaping(0 * credit, credit, {}, np.zeros((credit.shape[1], 1)))

        def first_state(self):
            return {}

        def update(self, state, statistics):
            return state, {}

        def guidance(self, state):
            return Guidance(weight)

    monkeypatch.setattr(Preparation, "_attached", lambda _, s, __: s.with_task(guide=Prefers()))
    found = []
    for weight in (0, 50):
        more = {"algorithm.discount": 0.0}
        run = train(tmp_path / str(weight), "quirks:Dial-v0", "dqn", 500, QUICK, more)
        found.append([int(rlsys.load_policy(run.run)([needle])) for needle in (-0.8, 0.8)])
    assert found == [[0, 1], [0, 0]]


def test_a_run_that_never_gets_past_its_warm_up_says_so(tmp_path):
    assert "no gradient step" in str(
        train(tmp_path / "run", "CartPole-v1", "dqn", 100, {}).warnings
    )


def test_a_dataset_fills_the_buffer_and_is_imitated(tmp_path):
    data = tmp_path / "data"
    rlsys.collect("kinds.experts:balance", "cartpole", episodes=2, out=data, workers=0)
    more = {"algorithm.pretraining_updates": 300, "rollout.segment": 4}
    run = train(tmp_path / "run", "CartPole-v1", "dqn", 32, QUICK, more, init_from=data)
    assert Run.open(run.run).metrics()[0]["buffer_steps"] == 1000 + 32
    assert evaluated(run, 4)["return"] > 150


def test_a_table_with_rewards_fills_the_buffer_and_the_run_resumes_without_it(tmp_path):
    lines = ["episode,obs_0,obs_1,obs_2,action,Reward,done"]
    lines += [f"{t // 4},1,0,{t / 9},1.5,-1,{int(t == 3)}" for t in range(8)]
    (table := tmp_path / "steps.csv").write_text("\n".join(lines))
    more = {
        "algorithm.pretraining_updates": 50,
        "rollout.lanes": 1,
        "algorithm.learning_rate": 0.01,
    }
    whole = train(tmp_path / "whole", "Pendulum-v1", "sac", 32, SMALL, more, init_from=table)
    # Nothing is known of what followed the second episode's last row.
    assert Run.open(whole.run).metrics()[0]["buffer_steps"] == 4 + 3 + 8
    assert rlsys.load_policy(whole.run)([1, 0, 0.3]) == pytest.approx(1.5, abs=0.3)
    train(tmp_path / "parts", "Pendulum-v1", "sac", 8, SMALL, more, init_from=table)
    table.write_text(table.read_text().replace("Reward", "note"))
    assert train(tmp_path / "parts", "Pendulum-v1", "sac", 32, SMALL, more).digest == whole.digest
    with pytest.raises(rlsys.InputError, match="needs each step's reward"):
        train(tmp_path / "other", "Pendulum-v1", "sac", 8, init_from=table)


@pytest.mark.parametrize(
    ("env", "name", "keys", "message"),
    [
        ("CartPole-v1", "sac", {}, 'needs continuous actions.*Use "dqn"'),
        ("Pendulum-v1", "dqn", {}, 'needs a Discrete space.*Use "sac"'),
        ("kinds.gates:Gates", "dqn", {"env.options.actions": "two"}, 'or "ppo" for any'),
        ("CartPole-v1", "dqn", {"policy.body": "recurrent"}, 'recurrent". Use "ppo"'),
        ("CartPole-v1", "dqn", {"algorithm.hindsight": 0.5}, "needs a Dict observation"),
        ("kinds.goals:Bits", "dqn", {"env.options.batches": "info"}, "KeyError.*hindsight = 0"),
        ("CartPole-v1", "dqn", {"algorithm.buffer_size": 9}, "cannot hold one iteration's"),
        ("Pendulum-v1", "sac", {"algorithm.buffer_size": 10**13}, r"GiB of memory.*buffer_size=\d"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(env, name, keys, message, tmp_path):
    with pytest.raises(rlsys.InputError, match=message):
        train(tmp_path / "run", env, name, 100, keys)
    assert not (tmp_path / "run").exists()


def test_check_estimates_the_buffer_and_recommends_by_the_budget():
    words = "--set", "algorithm.name=dqn", "--set", "steps=50000", "--workers", 0
    found = printed("check", "CartPole-v1", *words, "--set", "algorithm.updates_per_step=0.1")
    # An observation, three numbers of rows, an action, three floats, three flags and two masks.
    assert found["buffer"]["memory_bytes"] == 50_000 * (16 + 3 * 8 + 8 + 3 * 4 + 3 + 2 * 2)
    assert (found["recommended"], found["limit"]) == ("dqn", "learner")


@pytest.mark.parametrize(
    ("actions", "goals", "steps", "step_s", "workers", "name"),
    [
        (spaces.Box(-1, 1, (2,)), False, 20_000, 1e-5, 2, "sac"),
        (spaces.Box(-1, 1, (2,)), False, 10**6, 1e-5, 2, "ppo"),
        (spaces.Discrete(2), False, 10**6, 0.01, 2, "dqn"),
        (spaces.Discrete(2), False, 10**6, 0.01, 64, "ppo"),
        (spaces.Discrete(2), True, 10**6, 1e-5, 2, "dqn"),
        (spaces.MultiDiscrete([2, 2]), True, 100, 1, 2, "ppo"),
    ],
)
def test_the_recommendation(actions, goals, steps, step_s, workers, name):
    spec = PolicySpec(PolicyConfig(), spaces.Box(0, 1, (3,)), actions, None, False, ROOT)
    assert recommended(spec, goals, steps, step_s, workers)[0] == name
