"""Read a user's lists of actions and of example plans: the paper's JSON, or plain text."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.files import MIB, read_text
from rlsys.planning.domain import Example

MAX_FILE_BYTES = 16 * MIB
MAX_LINE_CHARACTERS = 300
_MOST_TITLE_LINES = 10

_MARKER = re.compile(r"(?:step\s*\d*\s*[:.),;\t-]|\d+\s*[:.),;\t]|[-*•–])\s*", re.IGNORECASE)
_TASK = re.compile(r"task\s*\d*\s*[:,;\t]\s*(.*)|task\s*\d*$", re.IGNORECASE)
_HEADING = re.compile(r"(?:\w+ )?(?:actions?|steps?)|.*:|[-=_*]+", re.IGNORECASE)
_EXAMPLE_FORM = 'Write "Task: ..." on one line, and then each of its steps on a line of its own.'


def read_actions(path: str | Path) -> list[str]:
    text, source = read_text(path, "action list", MAX_FILE_BYTES), f"action list {path}"
    entries = _json_list(text, source)
    if entries is None:
        lines = [(n, _unmarked(line)) for n, line in _lines(text.split("\n"), source)]
        lines = [(number, line) for number, line in lines if not _HEADING.fullmatch(line)]
    elif all(isinstance(entry, str) for entry in entries):
        lines = list(_lines(entries, source))
    else:
        raise InputError(f'The {source} must hold strings only, as in ["open door", "sit down"].')
    for number, line in lines:
        if _TASK.match(line):
            raise InputError(
                f"The {source} has a task at entry {number}, so it looks like an example list. "
                "Check that the two files are not swapped."
            )
    actions = [line for _, line in lines if any(map(str.isalnum, line))]
    if not actions:
        raise InputError(f"The {source} is empty. List the admissible actions, one on each line.")
    return actions


def read_examples(path: str | Path) -> list[Example]:
    return parse_examples(read_text(path, "example list", MAX_FILE_BYTES), f"example list {path}")


def parse_examples(text: str, source: str) -> list[Example]:
    entries = _json_list(text, source)
    if entries is not None:
        text = "\n".join(_as_text(entry, n, source) for n, entry in enumerate(entries, 1))
    plans: list[tuple[str, list[str]]] = []
    for number, line in _lines(text.split("\n"), source):
        if task := _TASK.match(_unmarked(line)):
            if not (task[1] or "").strip():
                raise InputError(f"The {source} has a task with no name, on line {number}.")
            plans.append((task[1], []))
        elif not plans:
            # A title may come before the first task, but a step may not.
            if line.lower().startswith("step"):
                raise InputError(f"The {source} has a step before any task. {_EXAMPLE_FORM}")
        elif (step := _unmarked(line)) and not _HEADING.fullmatch(step):
            plans[-1][1].append(step)
    if not plans:
        raise InputError(f"The {source} has no examples. {_EXAMPLE_FORM}")
    for name, steps in plans:
        if not steps:
            raise InputError(f"The task {name!r} in the {source} has no steps. {_EXAMPLE_FORM}")
    return [Example(name, tuple(steps)) for name, steps in plans]


def _json_list(text: str, source: str) -> list[Any] | None:
    """Return the list in a JSON text, or None if the text is not meant as JSON."""
    # A title, comment or code fence before the JSON is blanked, which keeps the line numbers.
    start = re.search(r"^[ \t]*[\[{]\s*(?:[\"'{\]}]|$)", text, re.MULTILINE)
    if start is None or len(text[: start.start()].split("\n")) > _MOST_TITLE_LINES:
        return None
    try:
        body = text[start.start() :].rstrip().removesuffix("```")
        value = json.loads("\n" * text.count("\n", 0, start.start()) + body)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"The {source} is not valid JSON: {error}. Mend it there.") from None
    if not isinstance(value, list):
        raise InputError(f"The {source} is a JSON object. It must be a list, in square brackets.")
    return value


def _as_text(entry: Any, number: int, source: str) -> str:
    if isinstance(entry, str) and (not entry.strip() or _TASK.match(entry.strip().split("\n")[0])):
        return entry.replace("\r", "\n")
    if isinstance(entry, dict):
        fields = {key.strip().lower(): value for key, value in entry.items()}
        task, steps = fields.get("task"), fields.get("steps")
        if isinstance(steps, list) and all(isinstance(part, str) for part in (task, *steps)):
            return "\n".join([f"Task: {task}", *steps])
    raise InputError(
        f'Entry {number} of the {source} is neither a text such as "Task: ...\\nStep 1: ..." nor '
        'an object such as {"task": "...", "steps": ["..."]}.'
    )


def _lines(lines: Iterable[str], source: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that say something, numbered, without a spreadsheet's or Markdown's marks."""
    for number, raw in enumerate(lines, 1):
        line = raw.replace("**", "").strip().strip(",;\t").strip()
        if _TASK.match(heading := line.lstrip("# ")):
            line = heading
        if len(line) > 1 and line[0] == line[-1] == '"':
            line = line[1:-1].replace('""', '"').strip()
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"Entry {number} of the {source} has {len(line):,} characters, over the limit of "
                f"{MAX_LINE_CHARACTERS}. Put each step on a line of its own."
            )
        if line and not line.startswith(("#", "//", "```")):
            yield number, line


def _unmarked(line: str) -> str:
    """Drop a leading "Step 3:", number or bullet."""
    return line[marker.end() :] if (marker := _MARKER.match(line)) else line
