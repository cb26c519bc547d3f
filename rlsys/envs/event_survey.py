"""Random play, to see which events fire and what else could be named as one."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from rlsys.core.errors import InputError
from rlsys.envs.actions import Actions
from rlsys.envs.batch import BatchEnv, Step
from rlsys.envs.events import SUCCEED, TAG, declared
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import leaves, part_of
from rlsys.job.events import EventSource

#: A survey ends with whichever comes first.
MOST_STEPS, MOST_SECONDS = 2000, 2.0
_MOST_SUGGESTED = 12
#: A part with more values is an image or a state, and no one thing.
_MOST_VALUES = 4
_OURS = ("events", "truncated", "diverged", "raised", "is_success", "action_mask")


def random_steps(env: BatchEnv, detail: bool = False) -> Iterator[tuple[int, Step]]:
    """Play one row at random for ever. Yield each step after its episode's number."""
    generator, row = np.random.default_rng(0), np.zeros(1, np.int64)
    actions = Actions(env.action_space)
    for episode in range(2**31):
        env.reset([episode], env.horizon, detail=detail)
        for _ in range(env.horizon):
            taken, _ = actions.uniform(generator.random((1, len(actions.low))), env.masks(row))
            step = env.step(taken, row)
            yield episode, step
            if step.terminated[0] or step.info.get("truncated", [False])[0]:
                break


def survey_events(env: BatchEnv, sources: dict[str, EventSource]) -> dict[str, Any]:
    """Return how often each event fires in random play, and suggestions for `[env.events]`.

    Args:
        sources: The job's events, whose values are not suggested again.
    """
    names = [name for name in env.event_names if name != TAG]
    episodes, fired, values = list[int](), list[Any](), list[dict[tuple[str, Any], Any]]()
    deadline, stopped = perf_counter() + MOST_SECONDS, None
    try:
        for episode, step in islice(random_steps(env, detail=True), MOST_STEPS * (env.agents == 1)):
            happened = step.info.get("events", np.zeros((1, len(names))))[0, : len(names)]
            fired.append([*happened, step.info.get("is_success", [False])[0]])
            episodes.append(episode)
            values.append(dict(_values(env, step)))
            if perf_counter() > deadline:
                break
    except InputError:
        raise
    except Exception as error:  # What was seen up to then still holds.
        stopped = f"{type(error).__name__}: {error}"
    numbers = np.array(episodes, int)
    flags = np.reshape(fired, (len(fired), len(names) + 1)) != 0
    rates = {
        name: {"steps": flag.mean().item(), "episodes": len({*numbers[flag]}) / len({*episodes})}
        for name, flag in zip([*names, *[SUCCEED] * (SUCCEED in sources)], flags.T, strict=False)
        if episodes
    }
    watched = {(key, getattr(s, key)) for s in sources.values() for key in ("info", "observation")}
    series = defaultdict[Any, Any](lambda: [0] * len(values))
    for at, each in enumerate(values):
        for place in each:
            series[place][at] = each[place]
    labels = dict(enumerate(declared(env, "observation_names") or ()))
    suggested = (
        found
        for place, seen in series.items()
        if place not in watched
        for found in _suggestions(labels.get(place[1], place[1]), place, seen, numbers)
        if found[0] not in names
    )
    return {
        "steps": len(episodes),
        "episodes": len({*episodes}),
        "stopped_by": stopped,
        "fired": {name: rate for name, rate in rates.items() if rate["steps"]},
        "never_fired": [name for name, rate in rates.items() if not rate["steps"]],
        "suggested": dict(islice(suggested, _MOST_SUGGESTED)),
    }


def survey_lines(survey: dict[str, Any]) -> list[str]:
    """Return a survey for people. Its suggestions are lines of TOML."""
    lines = []
    if survey["fired"] or survey["never_fired"]:
        lines += [f"Events in {survey['steps']:,} random steps ({survey['episodes']:,} episodes):"]
        lines += [
            f"  {name}: {rate['steps']:.2%} of steps, {rate['episodes']:.0%} of episodes"
            for name, rate in survey["fired"].items()
        ]
    if never := survey["never_fired"]:
        lines += [f"  Never fired: {', '.join(never)}. Each is rare, or its source is wrong."]
    if survey["stopped_by"]:
        lines += [f"Random play stopped after {survey['steps']:,} steps: {survey['stopped_by']}"]
    if survey["suggested"]:
        lines += ["For a language reward, [env.events] could have:"]
    for name, source in survey["suggested"].items():
        keys = ", ".join(f"{key} = {_toml(value)}" for key, value in source.items())
        lines += [f"  {_toml(name)} = {{ {keys} }}"]
    return lines


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _values(env: BatchEnv, step: Step) -> Iterator[tuple[tuple[str, Any], Any]]:
    """Yield the numbers in `info` and in the named parts of the observation, by where they are."""
    parts: dict[tuple[str, Any], Any] = {("info", key): rows[0] for key, rows in step.info.items()}
    if names := declared(env, "observation_names"):
        row = np.ravel(step.observations[0])[: len(names)]
        parts |= {("observation", at): value for at, value in enumerate(row)}
    elif paths := [path for path in leaves(env.observation_space) if str in map(type, path)]:
        nested = Observations(env.observation_space).nested(step.observations)
        parts |= {("observation", ".".join(map(str, p))): part_of(nested, p)[0] for p in paths}
    for (source, key), part in parts.items():
        value = np.asarray(part)
        if key not in _OURS and value.dtype.kind in "biuf" and value.size <= _MOST_VALUES:
            for index in np.ndindex(value.shape):
                path = f"{key}{list(index)}" if value.size > 1 else key
                yield (source, path), value[index].item()


def _suggestions(
    label: str, place: tuple[str, Any], seen: Sequence[Any], episodes: np.ndarray
) -> Iterator[tuple[str, dict[str, Any]]]:
    """A flag gives one event, and a number one for each way that it was seen to go."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).lower()))[:60]
    source: dict[str, Any] = dict([place])
    if not re.search(r"[^\W\d_]", words):
        return
    if any(isinstance(value, bool) for value in seen) or {*seen} == {0, 1}:
        if not all(seen):
            yield words, source | {"becomes": True}
        return
    with np.errstate(invalid="ignore"):
        changes = np.diff(np.array(seen, float))[np.diff(episodes) == 0]
    for way, verb, happened in (("up", "increase", changes > 0), ("down", "decrease", changes < 0)):
        if happened.any() and not happened.all():  # What rises on every step is a clock.
            yield f"{verb} {words}", source | {"change": way}
