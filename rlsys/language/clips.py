"""Clips of play with descriptions, read from files in the format of the LEARN paper."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlsys.core.errors import InputError, suggest
from rlsys.core.files import MIB, read_text
from rlsys.job.language import check_instruction

ACTION_FILE_LIMIT = 64 * MIB
SENTENCE_FILE_LIMIT = 8 * MIB

_KEYED_LINE = re.compile(r"""\s*(?:"([^"]*)"|([^\s,;|"]+))[ ]*([\t,;|]|[ ]|$)(.*)""")
_WHOLE_NUMBER = re.compile(r"(\d{1,6})(?:\.0*)?")

logger = logging.getLogger("rlsys")


class DescribedClip(NamedTuple):
    name: str
    #: [T] int, numbered from 0.
    actions: np.ndarray
    sentence: str


def keyed_lines(path: str | Path, what: str, limit: int) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, first field, the rest) for each line that is not empty or a comment.

    A tab ends the first field. On a line without one, so does a comma, semicolon, bar or space.
    """
    for number, line in enumerate(read_text(path, what, limit).split("\n"), start=1):
        line = line.replace("\xa0", " ").strip(" \t,;|")
        if not line.strip('"\t ,;|') or line.startswith("#"):
            continue
        if "\t" in line:
            key, _, rest = line.partition("\t")
        elif match := _KEYED_LINE.match(line):
            key, rest = match[1] or match[2] or "", match[4]
        else:
            key, rest = line, ""
        yield number, _unquote(key), _unquote(rest)


def check_sentence(cell: str, what: str) -> str:
    """Return the sentence in the rest of a line, or raise ValueError."""
    if "\t" in cell:
        raise ValueError(f"There is a further column after the {what}. Remove it.")
    if cell.startswith('"') and cell.count('"') == 1:
        raise ValueError(f"The {what} has an unclosed quote. Put it on one line.")
    return check_instruction(cell, what)


def parse_actions(text: str, action_names: Sequence[str]) -> list[int]:
    """Read actions given by number or by name, or raise ValueError."""
    numbers = {name.lower(): number for number, name in enumerate(action_names)}
    actions = []
    for word in re.findall(r"""[^\s,;|"'\[\]]+""", text):
        whole = _WHOLE_NUMBER.fullmatch(word)
        action = int(whole[1]) if whole else numbers.get(word.lower())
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
    for number, name, rest in keyed_lines(path, "action file", ACTION_FILE_LIMIT):
        try:
            actions = np.array(parse_actions(rest, action_names))
            if not len(actions):
                raise ValueError("The clip has no actions. Put them after its id.")
        except ValueError as error:
            problem = InputError(f"{path}, line {number}: {error}")
            # Words above the first clip are a title or a header.
            if clips or _WHOLE_NUMBER.fullmatch(re.split(r"[\s,;|]", rest)[0]):
                raise problem from None
            logger.warning("%s, line %d holds no clip, and is skipped as a heading.", path, number)
            continue
        if not np.array_equal(clips.setdefault(name.lower(), actions), actions):
            raise InputError(f"{path}, line {number}: clip {name!r} comes twice. Rename one.")
    if not clips:
        raise problem or InputError(f"{path} holds no clip. Write a clip's id, then its actions.")
    return clips


def read_clips(
    actions_path: str | Path, descriptions_path: str | Path, action_names: Sequence[str]
) -> tuple[list[DescribedClip], list[int]]:
    """Return the described clips, and the line numbers of descriptions that match no clip."""
    actions = read_actions(actions_path, action_names)
    clips, unmatched = [], []
    for number, name, sentence in keyed_lines(
        descriptions_path, "description file", SENTENCE_FILE_LIMIT
    ):
        if name.lower() not in actions:
            unmatched.append(number)
            continue
        try:
            check_sentence(sentence, "description")
        except ValueError as error:
            raise InputError(f"{descriptions_path}, line {number}: {error}") from None
        clips.append(DescribedClip(name.lower(), actions[name.lower()], sentence.lower()))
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


def _unquote(field: str) -> str:
    field = field.strip()
    if len(field) > 1 and field[0] == field[-1] == '"' and len(field) < csv.field_size_limit():
        cells = next(csv.reader([field]))
        field = cells[0] if len(cells) == 1 else field
    return re.sub(" +", " ", field.strip())
