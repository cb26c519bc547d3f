"""Showing what an instruction was taken to mean, along moves that a user gives."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from rlsys.job.events import EventSource
from rlsys.language.reward import LanguageReward

# What an Atari action does, where its name doesn't say.
_EFFECTS = {"fire": "jump", "noop": "wait"}
_ATARI_PARTS = re.compile("(up|down)?(left|right)?(fire)?")


def intended_events(
    actions: Sequence[int],
    action_names: Sequence[str],
    event_names: Sequence[str],
    sources: Mapping[str, EventSource] | None = None,
) -> np.ndarray:
    """Return the [T, E] events of actions that all work: LEFT causes "move left"."""
    table = np.zeros((len(action_names), len(event_names)), np.uint8)
    for row, action in enumerate(name.lower() for name in action_names):
        parts = _ATARI_PARTS.fullmatch(action)
        words = {action, *(parts.groups("") if parts else ())}
        words |= {_EFFECTS[word] for word in words & _EFFECTS.keys()}
        if "jump" in words:
            words -= {"up", "down"}
        for column, name in enumerate(event_names):
            event, source = name.lower(), (sources or {}).get(name)
            if source and source.action is not None:
                given = source.action if isinstance(source.action, list) else [source.action]
                table[row, column] = any(str(each).lower() in (action, str(row)) for each in given)
            else:
                table[row, column] = bool(words & {event, *event.split()[:1], *event.split()[-1:]})
    return table[list(actions)]


def describe(
    reward: LanguageReward, actions: Any, events: np.ndarray | None, names: Sequence[str]
) -> dict[str, Any]:
    """Return the steps as they were read, and the potential and the step due after each move."""
    potentials, due = [], []
    if len(actions):
        inputs = (
            np.array(actions)[:, None],
            None if events is None else events[:, None],
            np.ones((len(actions), 1), bool),
        )
        potentials = reward.potentials(*inputs)[1:, 0].tolist()
        due = reward.current_steps(*inputs)[1:]
    return {
        "instruction": reward.instruction,
        "model": reward.model_sha256,
        "steps": [asdict(reading) | {"meaning": reading.meaning} for reading in reward.readings],
        "moves": [names[move] if names else str(np.round(move, 2)) for move in actions],
        "potential": potentials,
        "current_step": due,
    }
