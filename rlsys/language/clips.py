"""Clips of play with descriptions, read from files in the format of the LEARN paper."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlsys.core.errors import InputError, suggest
from rlsys.core.files import MIB, read_text
from rlsys.core.tables import Row, keyed_rows, whole_number
from rlsys.job.language import check_instruction

ACTION_FILE_LIMIT = 64 * MIB
SENTENCE_FILE_LIMIT = 8 * MIB
SENTENCE_COLUMN = r"(?:instruction|description|sentence|caption|text)s?(?: text)?"

_CLIP = r"(?:clip|video|file)s?(?: ?(?:id|name))?|id|name"

logger = logging.getLogger("rlsys")


class DescribedClip(NamedTuple):
    name: str
    #: [T] int, numbered from 0.
    actions: np.ndarray
    sentence: str


def sentence_of(row: Row, what: str) -> str:
    """Return the text in the second of a row's two cells."""
    text = row.exactly(2)[1]
    try:
        return check_instruction(text, what)
    except ValueError as error:
        raise InputError(f"{row.where}: {error}") from None


def parse_actions(text: str, action_names: Sequence[str]) -> list[int]:
    """Read actions given by number or by name, or raise ValueError."""
    numbers = {name.lower(): number for number, name in enumerate(action_names)}
    actions = []
    for word in re.findall(r"""[^\s,;|"'\[\]]+""", text):
        action = numbers.get(word.lower(), whole_number(word))
        if action is None:
            raise ValueError(f"{word[:40]!r} is not an action. {suggest(word, action_names)}")
        if action >= len(action_names):
            raise ValueError(
                f"Action {action} does not exist: the environment has 0 to {len(action_names) - 1}."
            )
        actions.append(action)
    return actions


def read_actions(path: str | Path, action_names: Sequence[str]) -> dict[str, np.ndarray]:
    """Read lines of a clip's id and its actions. Ids come back in lower case."""
    clips: dict[str, np.ndarray] = {}
    problem = None
    text = read_text(path, "action file", ACTION_FILE_LIMIT)
    for row in keyed_rows(text, str(path), _CLIP, "actions?|moves"):
        name, rest = row.cells[0], " ".join(row.cells[1:])
        try:
            actions = np.array(parse_actions(rest, action_names))
            if not name or not len(actions):
                raise ValueError(f"The clip has no {'actions' if name else 'id'}. Give both.")
        except ValueError as error:
            problem = InputError(f"{row.where}: {error}")
            # Words above the first clip are a title or a header.
            if clips or row.headed or rest[:1].isdigit():
                raise problem from None
            logger.warning("%s holds no clip, and is skipped as a heading.", row.where)
            continue
        if not np.array_equal(clips.setdefault(name.lower(), actions), actions):
            raise InputError(f"{row.where}: clip {name!r} comes twice. Rename one.")
    if not clips:
        raise problem or InputError(f"{path} holds no clip. Write a clip's id, then its actions.")
    return clips


def read_clips(
    actions_path: str | Path, descriptions_path: str | Path, action_names: Sequence[str]
) -> tuple[list[DescribedClip], list[int]]:
    """Return the described clips, and the line numbers of descriptions that match no clip."""
    actions = read_actions(actions_path, action_names)
    clips, unmatched = [], []
    text = read_text(descriptions_path, "description file", SENTENCE_FILE_LIMIT)
    for row in keyed_rows(text, str(descriptions_path), _CLIP, SENTENCE_COLUMN):
        if row.cells[0].lower() not in actions and row.cells[-1].lower() in actions:
            row.cells.reverse()
        if (name := row.cells[0].lower()) in actions:
            sentence = sentence_of(row, "description").lower()
            clips.append(DescribedClip(name, actions[name], sentence))
        else:
            unmatched.append(row.line)
    if unmatched:
        listed = ", ".join(map(str, unmatched[:20])) + (", ..." if len(unmatched) > 20 else "")
        message = (
            f"{descriptions_path}: {len(unmatched)} of its lines name no clip of {actions_path} "
            f"(line {listed})."
        )
        if not clips:
            raise InputError(
                f"{message} Start each line with a clip's id, such as {next(iter(actions))!r}, "
                "then a tab and the sentence."
            )
        logger.warning("%s They are left out.", message)
    if len({clip.sentence for clip in clips}) < 2:
        raise InputError(
            f"{descriptions_path} has fewer than two different descriptions, so there is nothing "
            "to tell apart. Describe more clips."
        )
    return clips, unmatched
