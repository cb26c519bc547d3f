import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsys.core.errors import InputError
from rlsys.envs.montezuma.bare import bare_stepper
from rlsys.envs.montezuma.emulator import ACTION_NAMES
from rlsys.envs.montezuma.env import MontezumaBatch
from rlsys.envs.montezuma.events import EVENT_NAMES
from rlsys.envs.montezuma.landmarks import ways_from
from rlsys.envs.montezuma.observations import FEATURES, tiles
from rlsys.envs.montezuma.scene import read_scene
from rlsys.envs.montezuma.tasks import TASKS


def play(task, **moves):
    """Hold each named action for so many steps. A trailing digit tells repeats apart."""
    env = gymnasium.make("rlsys/Montezuma-v0", task=task, sticky=0.0)
    env.reset(seed=0)
    steps = []
    for name, count in moves.items():
        for _ in range(count):
            if not steps or not steps[-1][2]:
                steps.append(env.step(ACTION_NAMES.index(name.rstrip("0123456789"))))
    env.close()
    return steps


def counted(steps):
    totals = np.sum([info["events"] for *_, info in steps], axis=0)
    return {name: int(total) for name, total in zip(EVENT_NAMES, totals, strict=True) if total}


def trace(env, seeds, actions):
    """Return what the last episode of a batch showed, until it ended."""
    seen, live = [env.reset(seeds, len(actions))[-1]], np.arange(len(seeds))
    for action in actions:
        step = env.step(np.full(len(live), action), live)
        seen.append(step.observations[-1])
        if step.terminated[-1]:
            break
        live = live[~step.terminated]
    return np.array(seen)


@pytest.mark.parametrize("observation", ["ram", "codes", "pixels"])
def test_gymnasium_accepts_it(observation):
    env = gymnasium.make("rlsys/Montezuma-v0", task=7, observation=observation)
    check_env(env.unwrapped)
    env.close()


@pytest.mark.parametrize("task", TASKS)
def test_a_task_starts_alive_in_its_room_and_unsolved(task):
    _, reward, terminated, _, info = play(task, NOOP=1)[0]
    assert (info["room"], reward, terminated) == (TASKS[task].room, 0, False)
    assert info["is_success"] is False


def test_the_goal_pays_once_and_only_with_the_item():
    assert not any(info["is_success"] for *_, info in play(13, UP=12))
    steps = play(13, UP=8, FIRE=1, NOOP=12)
    assert [reward for _, reward, *_ in steps] == [0] * (len(steps) - 1) + [1]
    assert steps[-1][2] and steps[-1][4]["is_success"]
    assert counted(steps)["take the item"] == counted(steps)["jump"] == 1


def test_a_lost_life_ends_a_task_but_not_the_game():
    steps = play("key", RIGHT=30)
    assert steps[-1][2] and counted(steps)["fail"] == 1 and counted(steps)["fall"] > 3
    assert len(play("game", RIGHT=30)) == 30
    game = play("game", RIGHT=200)
    assert game[-1][2] and counted(game)["fail"] >= 5


def test_leaving_the_room_ends_a_task():
    *_, (_, reward, terminated, _, info) = play(1, RIGHT=10)
    assert terminated and reward == 0 and info["room"] != TASKS[1].room


def test_an_unconfined_task_goes_on_in_the_next_room():
    env = gymnasium.make("rlsys/Montezuma-v0", task=7, sticky=0.0, confined=False)
    env.reset(seed=0)
    steps = [env.step(ACTION_NAMES.index("UP")) for _ in range(20)]
    assert steps[-1][4]["room"] != TASKS[7].room
    assert not any(step[2] or step[4]["events"][EVENT_NAMES.index("fail")] for step in steps)


def test_the_seed_decides_how_many_no_ops_begin_an_episode():
    env = MontezumaBatch(6, 0.0, "frame", noops=30)
    first, again = (env.reset([*range(4)], 9) for _ in range(2))
    assert first.shape == (4, 1, 84, 84) and len(np.unique(first, axis=0)) > 2
    np.testing.assert_array_equal(first, again)


def test_events_are_what_happened_and_not_what_was_pressed():
    assert counted(play(13, LEFT=5)) == {"wait": 5}
    assert counted(play(13, UP=4))["climb up"] >= 3
    # The button stays latched, so holding it is one jump.
    assert counted(play(11, FIRE=20))["jump"] == 1
    rope = counted(play("key", DOWN=8, RIGHT=8, RIGHTFIRE=6))
    assert (rope["climb down"], rope["jump"], rope["grab the rope"]) == (8, 1, 1)


def test_a_users_own_task_has_its_own_start_and_goal():
    steps = play({"like": 11, "start": [139, 235], "goal": [120, 235]}, LEFT=10)
    assert len(steps) == 4 and steps[-1][1] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"task": 16}, "Unknown task 16"),
        ({"task": True}, "Unknown task"),
        ({"task": {"gaol": [1, 2]}}, "'goal'"),
        ({"task": {"goal": [1, 300]}}, "goal.1"),
        ({"task": {"room": 3}}, "cannot be won"),
        ({"task": {"like": 15, "needs_item": True}}, "starts without one"),
        ({"task": {"goal": [1, 2], "ram": {"128": 0}}}, "ram"),
        ({"sticky": 1.5}, "probability"),
        ({"sticky": "high"}, "probability"),
        ({"observation": "pixel"}, "'pixels'"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        gymnasium.make("rlsys/Montezuma-v0", **options)


@settings(max_examples=6)
@given(st.lists(st.integers(0, 17), min_size=15, max_size=25), st.sampled_from(["ram", "pixels"]))
def test_a_sticky_episode_replays_exactly_whatever_came_before_or_beside_it(actions, observation):
    env = MontezumaBatch(6, 0.5, observation)
    alone = trace(env, [5], actions)
    trace(env, [1, 2, 3], actions[::-1])
    np.testing.assert_array_equal(trace(env, [8, 9, 5], actions), alone)
    env.close()


def test_a_saved_state_tells_nothing_of_what_its_emulator_played_before():
    saves = []
    for _ in range(2):
        env = MontezumaBatch(6)
        trace(env, [0], [4] * 3)
        saves.append(env.save(0))
        env.close()
    assert saves[0] == saves[1]


@pytest.mark.parametrize(
    ("room", "way_down", "at", "ladder", "rope"),
    [
        (1, False, (50, 235), 77, 109),
        (1, False, (76, 192), 21, 109),
        (1, False, (77, 148), 133, 109),
        (7, False, (50, 235), None, None),
        (7, True, (50, 235), 77, None),
        (8, False, (50, 235), 77, 77),
        (14, True, (50, 235), 77, 68),
        (5, True, (110, 198), 77, 123),
        (21, False, (50, 235), 77, None),
    ],
)
def test_ladders_and_ropes_are_read_from_any_room(room, way_down, at, ladder, rope):
    assert ways_from(room, (240, 193, 210, 1) if way_down else (240, 185, 210, 0), *at) == (
        ladder,
        rope,
    )


def test_a_rolling_skull_is_passed_in_a_room_that_no_task_starts_in():
    room = {"room": 5, "start": [96, 198], "goal": [0, 0], "ram": {"46": 242, "47": 56}}
    assert counted(play(room, LEFTFIRE=7))["pass an enemy"] == 1
    short = counted(play(room | {"start": [102, 198]}, LEFTFIRE=7, NOOP=30))
    assert "pass an enemy" not in short and short["fail"] == 1


def test_the_seed_decides_which_actions_stick():
    actions = [3, 4] * 12
    sticky, exact = MontezumaBatch(6), MontezumaBatch(6, 0.0)
    assert not np.array_equal(trace(sticky, [1], actions[::-1]), trace(sticky, [2], actions[::-1]))
    np.testing.assert_array_equal(trace(exact, [1], actions), trace(exact, [2], actions))


def test_the_screen_after_a_reset_is_not_the_last_episodes():
    env = MontezumaBatch(6, observation="pixels")
    first, picture = env.reset([0], 9).copy(), env.render(0)
    trace(env, [0], [4] * 9)
    assert not np.array_equal(env.render(0), picture)
    np.testing.assert_array_equal(env.reset([0], 9), first)
    np.testing.assert_array_equal(env.render(0), picture)


def test_thousands_of_restores_change_nothing():
    env = MontezumaBatch(6, 0.0, "pixels")
    before = trace(env, [0], [4] * 5)
    for _ in range(2500):
        env.reset([0], 1)
    np.testing.assert_array_equal(trace(env, [0], [4] * 5), before)


@given(st.binary(min_size=128, max_size=128))
def test_any_memory_gives_one_tile_from_each_group(ram):
    on = tiles(read_scene(ram))
    assert list(on) == sorted(set(on)) and on[0] >= 0 and on[-1] < FEATURES


def test_the_bare_emulator_counts_its_steps():
    assert bare_stepper("pixels")() > 0
