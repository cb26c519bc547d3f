import io
import os
import sys
import tracemalloc
from contextlib import closing

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from commands import run, start
from in_process import printed
from PIL import Image, ImageSequence

import rlsys
from rlsys.commands import playing as matches
from rlsys.commands.playing import find_players, playing
from rlsys.core.errors import InputError
from rlsys.language.feature import stored_reward
from rlsys.policies.scripted import Recorded
from rlsys.report import opengl
from rlsys.report.frames import FrameSchedule, fitted
from rlsys.report.movie import encode
from rlsys.report.replay_worker import ReplaySide, ReplayWorker
from rlsys.runtime import replaying
from rlsys.runtime.replaying import replay
from rlsys.sampling.players import Player
from rlsys.store.run import Run


class Counter(gymnasium.Env):
    """Grows lighter with each step. Action 0 ends it at step 3, and otherwise it takes 8."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, pay=1.0, shy=False):
        self.render_mode, self.pay = render_mode, float(pay) + (shy and render_mode is not None)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), self.pay, self.t >= (8 if action else 3), False, {}

    def render(self):
        return np.full((5, 5, 3), 30 * self.t, np.uint8)


@pytest.fixture
def counter(job_file, tmp_path, monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "Count-v0", gymnasium.envs.registration.EnvSpec("Count-v0", Counter)
    )
    (tmp_path / "paces.py").write_text("def short(seen): return 0\ndef long(seen): return 1\n")
    return lambda **options: job_file("Count-v0", **options)


def steps_shown(gif, x):
    frames = ImageSequence.Iterator(Image.open(io.BytesIO(gif)))
    return [round(frame.convert("L").getpixel((x, 200)) / 30) for frame in frames]


def evaluated(policy, job=None, overrides=None):
    loaded, (player,) = find_players([policy], job, overrides)
    match, count = matches.evaluated(loaded, player), loaded.evaluation.scenarios
    with playing([loaded], [match], count, 0, None) as arena:
        return arena.episodes(0, 0, count).returns


def test_an_episode_has_the_return_of_its_evaluation_to_the_bit(tmp_path):
    settings = {"steps": 500, "rollout.shard_size": 3, "evaluation.scenarios": 5}
    rlsys.train("helicopter", settings | {"evaluation.horizon": 20}, workers=0, out=tmp_path / "r")
    returns = evaluated(tmp_path / "r")
    wanted = {1: 1, 4: 4, "best": returns.argmax(), "worst": returns.argmin()}
    assert len(set(returns)) == 5
    for scenario, number in wanted.items():
        found = replay(tmp_path / "r", scenario=scenario, frames=2, workers=0).summary
        assert (found["scenario"], found["return"]) == (number, returns[number])


@pytest.mark.parametrize("lag", [0, 1])
def test_training_episodes_add_up_to_the_logged_iteration(tmp_path, lag):
    settings = {
        "steps": 200,
        "rollout.episodes": 3,
        "rollout.shard_size": 2,
        "rollout.horizon": 12,
        "rollout.lag": lag,
        "runtime.checkpoint_every_s": 0,
        "runtime.keep_checkpoints": 100,
    }
    rlsys.train("helicopter", settings, workers=0, out=tmp_path / "r")
    returns = [
        replay(f"{tmp_path}/r@2", scenario=number, training=True, frames=2).summary["return"]
        for number in range(3 * (2 + lag), 3 * (3 + lag))
    ]
    logged = Run.open(tmp_path / "r").metrics()[2 + lag]["return"]
    assert np.mean(returns) == pytest.approx(logged, rel=1e-12)


def test_a_search_replays_its_fixed_scenarios(tmp_path):
    settings = {"steps": 100, "algorithm.scenarios": 2, "rollout.horizon": 10}
    result = rlsys.train("helicopter-pegasus", settings, workers=0, out=tmp_path / "r")
    replays = [replay(tmp_path / "r", scenario=n, training=True, frames=2) for n in range(2)]
    assert np.mean([made.summary["return"] for made in replays]) == result.fixed_return


def test_side_by_side_the_shorter_episode_holds_its_last_picture(counter):
    made = replay("paces:short", counter(), beside="paces:long")
    assert (made.summary["return"], made.summary["beside"]["return"]) == (3, 8)
    assert steps_shown(made.movie, 200)[:9] == [0, 1, 2, 3, 3, 3, 3, 3, 3]
    assert steps_shown(made.movie, 700)[:9] == list(range(9))


@pytest.mark.parametrize(
    ("window", "shown"),
    [({"frames": 3}, {0, 4, 8}), ({"start": 2, "stop": 4}, {2, 3, 4}), ({"start": 7}, {7, 8})],
)
def test_the_steps_shown_can_be_chosen(counter, window, shown):
    assert set(steps_shown(replay("paces:long", counter(), **window).movie, 200)) == shown


def test_a_long_episode_is_sped_up_and_a_fast_one_keeps_its_pace():
    long, fast = FrameSchedule.of(0, 6000, 300, 10), FrameSchedule.of(0, 100, 300, 125)
    assert len(long.steps) <= 300
    assert (long.steps[-1], long.speed) == (6000, 21)
    assert (fast.fps, fast.speed) == (25, 1)


def test_frames_stream_through_the_encoder():
    def frames():
        return (Image.new("RGB", (200, 200), (shade, 0, 0)) for shade in range(250))

    tracemalloc.start()
    gif = encode(frames, 10, ".gif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert Image.open(io.BytesIO(gif)).n_frames == 250
    assert peak < 250 * 200 * 200 * 3 / 10


@pytest.mark.parametrize(
    "picture", [np.ones((4, 6)), np.full((4, 6, 1), 255), np.ones((900, 1350, 4))]
)
def test_grey_float_and_large_pictures_are_fitted(picture):
    image = fitted(picture)
    assert (image.size, image.getpixel((9, 9))) == ((480, 320), (255, 255, 255))


def test_the_command_writes_an_mp4_and_replaces_only_its_own(pole, tmp_path):
    out = tmp_path / "pole.mp4"
    found = printed("replay", f"{pole}@best", "--scenario", 9, "--frames", 4, "--out", out)
    assert found["return"] == evaluated(f"{pole}@best")[9]
    assert imageio_ffmpeg.count_frames_and_secs(out)[0] > 3
    earlier = out.read_bytes()
    replay(pole, frames=2, out=out)
    assert out.read_bytes() != earlier
    out.write_text("a holiday")
    assert "did not make it" in run("replay", pole, "--out", out, status=2)[1]
    assert out.read_text() == "a holiday"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": 10}, "from 0 to 9, or raise --scenarios"),
        ({"scenario": "-1"}, "from 0 to 9"),
        ({"scenario": "bset"}, "Give best, worst"),
        ({"out": "replay.avi"}, "ends in .gif or .mp4"),
        ({"out": "s3://bucket/replay.gif"}, "local file"),
        ({"out": f"{__file__}/replay.gif"}, "not a writable folder"),
        ({"frames": 1}, "--frames"),
        ({"start": 5, "stop": 5}, "start < stop"),
        ({"start": 500}, "The episode ends at step"),
        ({"beside": "stock"}, "flies the helicopter"),
        ({"workers": -1}, "--workers"),
        ({"training": True, "scenarios": 4}, "Drop it"),
    ],
)
def test_bad_input_is_refused(pole, options, message):
    with pytest.raises(InputError, match=message):
        replay(pole, **options)


def test_an_environment_that_cannot_draw_is_refused(job_file):
    with pytest.raises(InputError, match='must take render_mode="rgb_array"'):
        replay("random", job_file("toys:Walk-v0"))


def test_a_non_finite_episode_can_be_watched(counter):
    found = replay("paces:long", counter(pay="nan")).summary
    assert (found["return"], found["fault"]) == (None, "non-finite reward")


def test_an_episode_that_changes_when_drawn_is_reported(counter, caplog):
    replay("paces:long", counter(shy=True), frames=2)
    assert "got 8.0 unseen and 16.0 while drawn" in caplog.text


def test_other_hardware_is_named(pole, monkeypatch, caplog):
    assert replay(pole, frames=2).summary["platform_differences"] == []
    elsewhere = replaying.describe_platform() | {"cpu": "an abacus"}
    monkeypatch.setattr(replaying, "describe_platform", lambda: elsewhere)
    (difference,) = replay(pole, frames=2).summary["platform_differences"]
    assert difference.startswith("cpu is an abacus")
    assert "hardware or versions differ" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere GLFW needs no display.")
def test_without_opengl_the_error_says_what_to_install(job_file, tmp_path):
    # GLFW with no display is what a bare server has. Gymnasium itself would abort on it.
    env = {k: v for k, v in os.environ.items() if "DISPLAY" not in k} | {"MUJOCO_GL": "glfw"}
    words = "replay", "random", "--job", job_file("Hopper-v5"), "--out", tmp_path / "x.gif"
    (line,) = run(*words, status=2, env=env)[1].splitlines()
    assert "apt install libosmesa6" in line


def test_a_mujoco_task_is_drawn_where_there_is_opengl(job_file, tmp_path):
    out, job = tmp_path / "hopper.gif", job_file("Hopper-v5")
    process = start("replay", "random", "--job", job, "--frames", 2, "--out", out)
    err = process.communicate(timeout=500)[1]
    if process.returncode and not any(map(opengl._works, ("egl", "osmesa"))):
        pytest.skip("Neither EGL nor OSMesa is installed.")
    assert process.returncode == 0, err
    assert np.array(Image.open(out).convert("L"))[50:450].std() > 10


class Guide(Player):
    """Goes down the first ladder, and then right."""

    name = "guide"

    def build(self, env, env_id, greedy):
        down, right = map(env.action_names.index, ("DOWN", "RIGHT"))
        return Recorded([np.array([down] * 12 + [right])])


def test_montezuma_shows_each_step_of_the_instruction_and_the_potential(montezuma):
    stored = Run.open(montezuma)
    match = matches.evaluated(stored.job, Guide())
    with closing(ReplayWorker([match])) as camera:
        episode = camera.measure(stored_reward(stored), ReplaySide(0, match.shards(0, 1)[0], 0))
    steps, potentials = episode.instruction_steps, episode.potentials
    assert len(steps) == len(potentials) == episode.length + 1
    assert ("ladder" in steps[0], "right" in steps[-1]) == (True, True)
    assert potentials[-1] > potentials[0]
    gif = replay(montezuma, scenarios=1, frames=2).movie
    captions = np.array(Image.open(io.BytesIO(gif)).convert("RGB"), int)[-62:-40]
    assert (captions[..., 0] - captions[..., 2] > 100).sum() > 100  # The step, in amber.
