"""Sort a task's clauses into the steps that it wants and those that it does not."""

import re
from collections.abc import Collection
from typing import NamedTuple

from rlsys.lm.clauses import CORRECTION, UNUSABLE, Mood, clauses_of
from rlsys.planning.goal import NoPlan

_LEFT = re.compile(
    r"(?:(?:leav|keep)(?:e|ing)? (.+?)"
    r"|(.+?) (?:must |should |has to )?(?:stays?|remains?|(?:is|be) left)) "
    r"(?:switched |turned )?"
    r"(on|running|off|open|shut|closed|locked|unlocked|alone|untouched|be|where \w+ \w+)"
)
_CHANGES = {"on": "switch off", "running": "switch off", "off": "switch on", "open": "close"}
_CHANGES |= {"shut": "open", "closed": "open", "locked": "unlock", "unlocked": "lock"}


class Command(NamedTuple):
    #: What it asks for, or "" for a hint such as "it is dark".
    command: str
    #: With the statements around it.
    text: str


class Commands(NamedTuple):
    wanted: list[Command]
    #: Each without its "don't".
    unwanted: list[str]
    #: Whether the task says in which order to do things.
    is_ordered: bool


def commands_of(task: str, things: Collection[str]) -> Commands:
    named = [thing for thing in things if re.search(rf"\b{re.escape(thing)}\b", task)]
    clauses = clauses_of(
        task, "|".join(map(re.escape, sorted(named, key=len, reverse=True))) or "(?!)"
    )
    if correction := CORRECTION.search(task):
        raise NoPlan(f"It is unclear what {correction[0]!r} takes back. Say only what is meant.")
    commands, unwanted, remarks = list[str](), list[str](), list[str]()
    for clause in clauses:
        text, is_unwanted = (
            re.sub(r",(?: and)? ", " and ", clause.text),
            clause.mood is Mood.PROHIBITION,
        )
        if clause.mood is Mood.CONDITION or clause.is_alternative:
            raise NoPlan(
                f"It depends on whether {text!r}, which the planner cannot tell in this domain. "
                "Ask without the condition."
            )
        if left := _LEFT.fullmatch(text):
            # "Leave the door shut" is "don't open the door".
            text, is_unwanted = (
                f"{_CHANGES.get(left[3], 'use')} {left[1] or left[2]}",
                not is_unwanted,
            )
        if is_unwanted:
            unwanted.append(text)
        elif (
            ":" in clause.closing
            or {*text.split(" and ")} <= {*named}
            or (clause.mood is Mood.STATEMENT and not left)
        ):
            remarks.append(text)
        elif clause.is_wish and not left:
            wish = re.search(r"(?:i|we)\b[\w' ]*$", clause.opening)
            commands.append((wish[0] if wish else "") + text)
        else:
            commands.append(f"switch it {text}" if text in ("on", "off") else text)
    wanted = [Command(command, command) for command in commands]
    if hint := ", ".join(remarks):
        wanted[:1] = [Command("".join(commands[:1]), ", ".join([hint, *commands[:1]]))]
    for remark in filter(UNUSABLE.search, remarks if commands else ()):
        unwanted += [
            thing for thing in named if thing in remark and thing not in " ".join(commands)
        ]
    return Commands(wanted, unwanted, any(clause.follows for clause in clauses))
