"""`env.log_info`: entries of `info` that every step gives, as numbers."""

from collections.abc import Sequence

import numpy as np

from rlsys.core.errors import InputError
from rlsys.envs.batch import BatchEnv, Step
from rlsys.job.env import INFO_IN_USE


def with_logged_info(env: BatchEnv, names: Sequence[str]) -> BatchEnv:
    """Have the entries gathered in training too. The class stays, by which fast paths know it."""
    if not names:
        return env
    own_prepare, own_step, wanted, in_detail = env.prepare, env.step, {*names, *INFO_IN_USE}, False

    def prepare(count: int, horizon: int, detail: bool) -> None:
        nonlocal in_detail
        in_detail = detail
        own_prepare(count, horizon, True)

    def step(actions: np.ndarray, live: np.ndarray) -> Step:
        result = own_step(actions, live)
        info = {key: each for key, each in result.info.items() if in_detail or key in wanted}
        for name in info.keys() & names:
            if info[name].dtype == object or info[name].size != len(live):
                raise InputError(
                    f"env.log_info names {name!r}, but the environment's info has "
                    f"{info[name][0]!r:.80} there. Name an entry that is one number."
                )
            info[name] = info[name].reshape(len(live))
        return result._replace(info=info)

    vars(env).update(prepare=prepare, step=step)
    return env
