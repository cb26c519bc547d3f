import gymnasium
from gymnasium.utils.env_checker import check_env

from rlsys.envs.courier import CourierEnv


def play(moves):
    env = CourierEnv(slip=0)
    env.reset(seed=0)
    return [env.step(env.action_names.index(move)) for move in moves]


def test_gymnasium_accepts_it():
    check_env(gymnasium.make("rlsys/Courier-v0").unwrapped)


def test_only_delivering_the_parcel_pays():
    steps = play(["UP"] + ["RIGHT"] * 9 + ["USE"] + ["DOWN"] * 9 + ["USE"])
    assert sum(info["events"] for *_, info in steps).tolist() == [0, 9, 0, 9, 1, 1]
    assert [reward for _, reward, *_ in steps] == [0] * 20 + [1]
    assert play(["RIGHT"] * 9 + ["DOWN"] * 9 + ["USE"])[-1][1] == 0
