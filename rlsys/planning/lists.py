"""Read a user's lists of actions and of example plans: the paper's JSON, or plain text."""

import json
import logging
import re
from importlib import resources
from pathlib import Path
from typing import Any

from rlsys.core.errors import InputError
from rlsys.core.files import MIB, read_text
from rlsys.core.tables import Row, read_rows
from rlsys.planning.domain import Example

MAX_FILE_BYTES = 16 * MIB
MAX_LINE_CHARACTERS = 300
_MOST_TITLE_LINES = 10

_STEP = r"step\s*(?:\d+\s*(?:[:.),;-]|$)|:)"
# Before a digit, a point or a dash is part of a number.
_MARKER = re.compile(rf"(?:{_STEP}|(?:\d+\s*[:.),;]|[-*•–])(?!\d))\s*", re.IGNORECASE)
_TASK = re.compile(r"task\s*\d*\s*(?:[:,;]\s*(.*)|$)", re.IGNORECASE)
_LABEL = re.compile(rf"{_STEP}|\d+[.)]?|step|task\s*\d*:?", re.IGNORECASE)
_ABOVE_STEPS = ("steps", "steps:", "actions:", "plan:")
_ACTION_COLUMN = r"(?:admissible |allowed |available )?actions?(?: list| names?)?"
_EXAMPLE_FORM = 'Write "Task: ..." on one line, and then each of its steps on a line of its own.'

_Plan = tuple[str, list[str]]

logger = logging.getLogger("rlsys")


def read_actions(path: str | Path) -> list[str]:
    text, source = read_text(path, "action list", MAX_FILE_BYTES), f"action list {path}"
    entries = _json_list(text, source)
    if entries is None:
        entries = [_entry(row) for row in read_rows(text, f"The {source}", _ACTION_COLUMN)]
        if entries and entries[0].endswith(":"):
            logger.warning(f"The {source} begins with {entries.pop(0)!r}, taken as its title.")
        entries = [_unmarked(entry) for entry in entries]
    elif not all(isinstance(entry, str) for entry in entries):
        raise InputError(f'The {source} must hold strings only, as in ["open door", "sit down"].')
    actions = [_one_line(entry, source) for entry in entries if any(map(str.isalnum, entry))]
    if task := next(filter(_TASK.match, actions), None):
        raise InputError(
            f"The {source} has the task {task!r}, so it looks like an example list. "
            "Check that the two files are not swapped."
        )
    if not actions:
        raise InputError(f"The {source} is empty. List the admissible actions, one on each line.")
    return actions


def read_examples(path: str | Path) -> list[Example]:
    return parse_examples(read_text(path, "example list", MAX_FILE_BYTES), f"example list {path}")


def shipped_examples(name: str) -> list[Example]:
    text = (resources.files("rlsys.planning") / "data" / f"{name}.txt").read_text("utf-8")
    return parse_examples(text, f"built-in examples of {name}")


def parse_examples(text: str, source: str) -> list[Example]:
    entries = _json_list(text, source)
    if entries is None:
        plans = _typed_plans(text, source)
    else:
        plans = [plan for n, entry in enumerate(entries, 1) for plan in _plans(entry, n, source)]
    if not plans:
        raise InputError(f"The {source} has no examples. {_EXAMPLE_FORM}")
    examples = []
    for number, (name, lines) in enumerate(plans, 1):
        steps = tuple(filter(None, (_one_line(_unmarked(line), source) for line in lines)))
        if not name.strip():
            raise InputError(f"Task {number} in the {source} has no name. {_EXAMPLE_FORM}")
        if not steps:
            raise InputError(f"The task {name!r} in the {source} has no steps. {_EXAMPLE_FORM}")
        examples.append(Example(_one_line(name, source), steps))
    return examples


def _typed_plans(text: str, source: str) -> list[_Plan]:
    plans: list[_Plan] = []
    text = re.sub(r"(?im)^#+ *(?=task *\d* *:)", "", text.replace("**", ""))
    for row in read_rows(text, f"The {source}", "task(?: name)?", "steps?|actions?"):
        if row.headed:  # A row for each step, with the task in every one or in the first.
            name, step = row.exactly(2)
            if not plans or name not in ("", plans[-1][0]):
                plans.append((name, []))
            plans[-1][1].append(step)
        elif task := _TASK.match(_unmarked(line := _entry(row))):
            plans.append((task[1] or "", []))
        elif not plans:
            # A title may come before the first task, but a step may not.
            if line.lower().startswith("step"):
                raise InputError(f"The {source} has a step before any task. {_EXAMPLE_FORM}")
        elif line.lower() not in _ABOVE_STEPS:
            plans[-1][1].append(line)
    return plans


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
        raise InputError(f"The {source} is not valid JSON: {error}. Fix it there.") from None
    if not isinstance(value, list):
        raise InputError(f"The {source} is a JSON object. It must be a list, in square brackets.")
    return value


def _plans(entry: Any, number: int, source: str) -> list[_Plan]:
    if isinstance(entry, str):
        lines = [line.strip() for line in entry.strip().splitlines()]
        lines = [line for line in lines if line.lower() not in _ABOVE_STEPS]
        if not lines or sum(bool(_TASK.match(line)) for line in lines) > 1:
            return _typed_plans("\n".join(lines), source)
        # Where the steps are numbered, all that comes before the first is the task.
        first = next((n for n, line in enumerate(lines) if re.match(_STEP, line, re.I)), 1)
        if task := _TASK.match(" ".join(lines[:first])):
            return [(task[1] or "", lines[first:])]
    if isinstance(entry, dict):
        fields = {key.strip().lower(): value for key, value in entry.items()}
        name, steps = fields.get("task"), fields.get("steps")
        if isinstance(steps, list) and all(isinstance(part, str) for part in (name, *steps)):
            return [(str(name), steps)]
    raise InputError(
        f'Entry {number} of the {source} is neither a text such as "Task: ...\\nStep 1: ..." nor '
        'an object such as {"task": "...", "steps": ["..."]}.'
    )


def _entry(row: Row) -> str:
    """Return a row as one line. A column of numbers or of "Task" and "Step 1" may come first."""
    cells = [cell.replace("**", "") for cell in row.cells if cell]
    if not row.headed and len(cells) > 1 and _LABEL.fullmatch(cells[0]):
        cells[:2] = [f"{cells[0].rstrip(':.)')}: {cells[1]}"]
    return row._replace(cells=cells).exactly(1)[0].rstrip(",;")


def _one_line(text: str, source: str) -> str:
    if len(text) > MAX_LINE_CHARACTERS:
        raise InputError(
            f"The {source} has an entry of {len(text):,} characters ({text[:30]!r}...), over the "
            f"limit of {MAX_LINE_CHARACTERS}. Put each step on a line of its own."
        )
    return " ".join(text.split())


def _unmarked(line: str) -> str:
    """Drop a leading "Step 3:", number or bullet."""
    return line[marker.end() :] if (marker := _MARKER.match(line)) else line
