"""Steps per second of the bare simulator, rlsys and RLlib, taking turns on the same cores."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np

from rlsys.bench.subject import Subject
from rlsys.core.platform import describe_platform
from rlsys.job.load import load_job
from rlsys.runtime.launch import session
from rlsys.store.results import stamped

logger = logging.getLogger("rlsys")

_RATIOS = {
    "train / bare": ("train", "bare"),
    "collect / bare": ("collect", "bare"),
    "collect / play": ("collect", "play"),
    "train / rllib": ("train", "rllib"),
}


def hardware(workers: int) -> dict[str, Any]:
    return {"workers": workers, "cores": os.cpu_count(), "platform": describe_platform()}


def measure_speed(
    names: Sequence[str],
    overrides: Mapping[str, Any],
    *,
    seconds: float,
    repeats: int,
    rllib: bool,
    workers: int,
    address: str | None,
) -> dict[str, Any]:
    subjects = [Subject(load_job(name, overrides), workers, bool(address)) for name in names]
    with session(workers, address, [subject.job for subject in subjects]):
        rows = [
            {"job": name, **_measure(name, subject, seconds, repeats, rllib)}
            for name, subject in zip(names, subjects, strict=True)
        ]
    return stamped("bench", {**hardware(workers), "seconds": seconds, "jobs": rows})


def _measure(
    name: str, subject: Subject, seconds: float, repeats: int, rllib: bool
) -> dict[str, Any]:
    contenders: dict[str, Callable[[float], float]] = {
        "play": partial(subject.collect, writing=False),
        "collect": partial(subject.collect, writing=True),
    }
    extras: dict[str, Any] = {}
    with ExitStack() as stack:
        if rllib:
            from rlsys.bench.rllib import Rival

            rival = stack.enter_context(
                closing(
                    Rival(
                        subject.job,
                        subject.setup.task.policy,
                        subject.workers,
                        lambda: subject.state.parameters,
                    )
                )
            )
            contenders["rllib"] = rival.train
        speeds: dict[str, list[float]] = {who: [] for who in ("train", "bare", *contenders)}
        for repeat in range(repeats):
            for who, speed in zip(("train", "bare"), subject.train_and_bare(seconds), strict=True):
                speeds[who].append(speed)
            for who, measure in contenders.items():
                speeds[who].append(measure(seconds))
            latest = ", ".join(f"{who} {found[-1]:,.0f}" for who, found in speeds.items())
            logger.info(f"{name}, round {repeat + 1} of {repeats}: {latest} steps/s.")
        if rllib:
            extras["rllib"] = rival.describe()
    ratios = {
        label: _spread(np.divide(speeds[a], speeds[b]))
        for label, (a, b) in _RATIOS.items()
        if b in speeds
    }
    returns = [value for value in subject.returns if value is not None]
    tenth = 1 + len(returns) // 10
    return {
        "steps_per_s": {who: _spread(np.array(found)) for who, found in speeds.items()},
        "ratios": ratios,
        "time_split": subject.time_split(),
        "memory_mib": subject.memory_mib(),
        "learning": {
            "steps": subject.state.steps,
            "first_return": float(np.mean(returns[:tenth])),
            "last_return": float(np.mean(returns[-tenth:])),
        },
        **extras,
    }


def _spread(values: np.ndarray) -> dict[str, float]:
    return {
        "median": float(np.median(values)),
        "low": float(values.min()),
        "high": float(values.max()),
    }
