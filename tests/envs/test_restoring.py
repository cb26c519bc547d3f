"""ALE's games and Gymnasium's MuJoCo tasks go on from a save as they would have without it."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from small import replayed
from tiny_runs import replays, resumes_alike

from rlsys.envs.actions import Actions
from rlsys.envs.factory import EnvFactory
from rlsys.job.env import EnvConfig
from rlsys.sampling.snapshots import saved_state

ROW = np.zeros(1, int)
LOSS = {"lose a life": {"info": "lives", "change": "down"}}
GAMES = [
    {"id": "ALE/Breakout-v5", "events": LOSS, "options": {"max_episode_steps": 110}},
    {"id": "ALE/Qbert-v5", "options": {"repeat_action_probability": 0.9}},
    {"id": "ALE/Kaboom-v5", "options": {"continuous": True}},
    {"id": "Pong-v4", "preprocess": False},
    # These two depend on parts of the video chip that ALE's states leave out.
    {"id": "ALE/YarsRevenge-v5", "options": {"frameskip": 1}},
    {"id": "ALE/TicTacToe3D-v5", "options": {"repeat_action_probability": 0.0}},
]
TASKS = ["Hopper-v5", "Ant-v5", "Humanoid-v5", "Reacher-v5", "Pusher-v5", "InvertedPendulum-v5"]
CLIPPED = {"id": "Ant-v5", "wrappers": [{"id": "gymnasium.wrappers:ClipReward", "max_reward": 9}]}


def built(config, **options):
    return closing(EnvFactory.of(EnvConfig(**config), Path()).build(**options))


def seen(step):
    return [each.tobytes() for each in (*step[:3], *step.info.values())]


@pytest.mark.parametrize("config", [*GAMES, *({"id": each} for each in TASKS), CLIPPED], ids=str)
def test_another_copy_goes_on_from_any_save_as_the_plain_environment_does(config):
    with built(config, plain=True) as plain, built(config) as first, built(config) as second:
        actions, generator = Actions(first.action_space), np.random.default_rng(0)
        moves = actions.uniform(generator.random((120, len(actions.low))), None)[0][:, None]
        for env in (plain, first, second):
            env.reset([3], 120)
        saves, steps = {}, []
        for t, move in enumerate(moves):
            if t % 8 == 0:
                saves[t] = saved_state(first, 0)
            steps.append(step := first.step(move, ROW))
            assert seen(step)[:3] == seen(plain.step(move, ROW))[:3]
            if step.terminated[0]:
                break
        for t in generator.permutation(list(saves)):
            if not second.restores_in_place:
                second.restart(ROW, [3])
            second.restore(0, saves[t])
            for move, step in zip(moves[t : t + 8], steps[t:], strict=False):
                assert seen(second.step(move, ROW)) == seen(step)


@pytest.mark.parametrize(
    "more",
    [
        {"wrappers": [{"id": "gymnasium.wrappers:NormalizeObservation"}]},
        {"wrappers": [{"id": "gymnasium.wrappers:FrameStackObservation", "stack_size": 2}] * 2},
        {"events": {"move": {"function": "random:getstate"}}},
    ],
)
def test_a_wrapper_whose_state_is_unknown_is_replayed(more):
    with built({"id": "Hopper-v5", **more}) as env:
        assert not env.restorable


@pytest.mark.parametrize("name", ["ALE/Breakout-v5", "Hopper-v5"])
def test_lanes_are_rebuilt_without_their_actions(name, tmp_path):
    settings = {"steps": 48, "rollout": {"lanes": 2, "segment": 8}, "policy.hidden": [4]}
    run = resumes_alike(name, settings, tmp_path)
    assert replays(run) and not replayed(run)
