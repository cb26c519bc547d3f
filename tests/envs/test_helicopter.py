import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlsys
from rlsys.core.scenarios import Stream, stream
from rlsys.envs.helicopter.linear import advance
from rlsys.envs.helicopter.options import HelicopterOptions

EVERYTHING = {
    "task": "eight",
    "wind": 2.0,
    "delay": 1,
    "sensor_noise": 0.1,
    "hide_velocities": True,
}


def make(**options):
    return gymnasium.make("rlsys/Helicopter-v0", **options).unwrapped


def cost(policy, scenarios=16, **options):
    overrides = {"env.options": options, "rollout.shard_size": 64, "evaluation.horizon": 200}
    return (
        -rlsys.evaluate(policy, "helicopter", overrides, scenarios=scenarios, workers=0)["return"]
        / 200
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [("Helicopter", {}), ("Helicopter", EVERYTHING), ("Tiger", {}), ("Sleep", {})],
)
def test_environments_pass_gymnasiums_check(name, options):
    env = gymnasium.make(f"rlsys/{name}-v0", **options).unwrapped
    check_env(env)
    assert env.reset(seed=1)[0] in env.observation_space


@pytest.mark.parametrize(("controller", "reference"), [("stock", 0.1638), ("lqr", 0.0202)])
def test_controllers_cost_what_the_reference_model_gives(controller, reference):
    result = rlsys.evaluate(
        controller, "helicopter", {"rollout.shard_size": 64}, scenarios=64, workers=0
    )
    assert result["success_rate"] == 1
    assert -result["reward_per_step"] == pytest.approx(reference, rel=0.03)


def test_mujoco_follows_the_original_euler_model():
    env, options = make(), HelicopterOptions()
    stock, draws = env.batch.controller("stock"), stream(5, Stream.DYNAMICS)
    seen, expected, gusts = env.reset(seed=5)[0], np.zeros(12), np.zeros(6)
    for _ in range(30):
        action = stock(seen[None])[0]
        gusts = 0.8 * gusts + options.dynamics.gust_draw_std * draws.standard_normal(6)
        expected = advance(options, expected, action, gusts)
        seen, reward, *_ = env.step(action)
        assert reward == pytest.approx(-(expected**2).sum(), rel=1e-9)
    np.testing.assert_allclose(seen, expected, atol=1e-6)


def test_a_crash_is_charged_for_every_step_that_is_left():
    env = make(horizon=100)
    env.reset(seed=0)
    for steps in range(1, 100):  # noqa: B007
        _, reward, crashed, _, info = env.step(np.zeros(4))
        if crashed:
            break
    assert 4 <= steps <= 7
    assert reward == pytest.approx(-1748.78 * (100 - steps), rel=1e-5)
    assert not info["is_success"]


@pytest.mark.parametrize("options", [{}, EVERYTHING])
def test_an_episode_has_the_same_bits_alone_as_in_a_shrinking_batch(options):
    single, batch = make(**options), make(**options).batch
    single.reset(seed=12)
    batch.reset([11, 12, 13], 6000)
    for t in range(8):
        live = np.array([0, 1, 2] if t < 4 else [1, 2])
        action = np.float32([0.01, -0.01, 0, 0.23])
        step = batch.step(np.tile(action, (len(live), 1)), live)
        seen, reward, *_ = single.step(action)
        assert np.array_equal(seen, step.observations[-2])
        assert reward == step.rewards[-2]


def test_options_change_the_flight_as_they_say():
    plain = cost("lqr")
    assert cost("lqr", task="inverted") == pytest.approx(plain, rel=0.1)
    assert cost("lqr", dynamics={"gust": 0}) < plain / 10
    assert cost("lqr", wind=5) > 2 * plain
    assert plain < cost("lqr", task="circle") < 1
    assert cost("lqr", delay=1) > 10 * plain
    assert cost("stock", task="inverted") > 1000


def test_reward_terms_add_up_and_leave_the_measure_alone():
    steps = []
    for weights in ({}, {"position": 0.0, "action": 3.0}):
        env = make(reward=weights)
        env.reset(seed=1)
        _, reward, _, _, info = env.step(np.float32([0, 0, 0, 0.5]))
        assert reward == pytest.approx(sum(v for k, v in info.items() if k.startswith("reward_")))
        steps.append(info)
    assert (steps[1]["reward_position"], steps[1]["reward_action"]) == (0, -0.75)
    assert steps[0]["closeness"] == steps[1]["closeness"]


def test_the_kalman_filter_recovers_hidden_velocities():
    from rlsys.policies.belief import KalmanFilter

    clear, blurred = make(), make(sensor_noise=0.02, hide_velocities=True)
    belief, row = KalmanFilter(blurred.batch.belief_model()), np.arange(1)
    belief.state = belief.first_state(1)
    truth, seen = clear.reset(seed=3)[0], blurred.reset(seed=3)[0]
    errors, speeds = [], []
    for _ in range(300):
        belief.observe(seen[None], row)
        estimate = belief.beliefs(row)[0]
        errors.append(estimate[:3] - truth[:3])
        speeds.append(truth[:3])
        action = clear.batch.controller("stock")(truth[None])
        belief.advance(action, row)
        truth, seen = clear.step(action[0])[0], blurred.step(action[0])[0]
    assert not seen[[0, 1, 2, 6, 7, 8]].any()
    assert np.std(errors) < 0.6 * np.std(speeds)
    np.testing.assert_allclose(np.std(errors, axis=0), np.sqrt(estimate[18:21]), rtol=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wnd": 1}, "Did you mean 'wind'"),
        ({"dynamics": {"dragu": 1}}, "drag_u"),
        ({"task": "loop"}, "hover"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(rlsys.InputError, match=message):
        make(**options)
