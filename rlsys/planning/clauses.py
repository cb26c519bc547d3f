"""Cut a task into clauses by its conjunctions: what to do, in which order, and what not to do.

A small model reads "A after B" as A and then B, and a prohibition as a wish. So rules do this part.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from rlsys.planning.wording import DETERMINER, plain

_EXCEPT = r"without|with no|except(?: for)?|other than|apart from|instead of|rather than"
_EXCEPT += r"|(?:that|which) isn't"
_NOT = (
    rf"(?:{_EXCEPT}|(?:i |we )?don't want(?: you to| to)?|don't|never|neither|avoid(?:ing)?|skip"
    r"|you(?: mustn't| may not| can't| cannot| shouldn't|'re not allowed(?: to)?)"
    r"|under no circumstances|(?:stay|keep|steer)(?:ing)? (?:out of|away from|off|clear of))"
)
_JOINT = re.compile(
    r"([,;.!?:]+ | [-–—]+ |\b(?:and|but|then|(?<!a )while|because|since|after|before|once"
    r"|(?<!'s )(?<!'m )(?<! is )(?<! am )(?<!are )(?<!feel )so)\b"
    rf"(?! that)|(?<!\bi )(?<!\bwe )\b(?={_NOT}\b)|\b(?=(?:i|we) don't want)"
    r"|(?<!may )(?<!'re )\b(?=(?:not|leaving|keeping)\b))"
)
_REWRITES = (
    (r"(?:^|(?<=\s))\d+[.)] ", ", then "),
    (r"[()]|—", ", "),
    (r"^(?:(?:hey|hi|hello|ok|okay|oh|ah|well|ugh|wow|phew|yuck|h+m+|b+r+)[,!.]+ )+", ""),
    (r"\bdont\b", "don't"),
    (r"\b(do|must|should|is) not\b", r"\1n't"),
    (r"\b(any\w+(?: \w+)?) but\b", r"\1 except"),
    (r"\bas well as\b", "and"),
    (r"\bwhen (?=you(?:'ve| have))", "once "),
)
_FILLER = re.compile(
    r"^(?:(?:please|kindly|just|only|now|also|first|next|finally|lastly|afterwards?|though|however"
    r"|(?:after|before) that|(?:can|could|would|will) you|i(?:'d like| want| need) you to|let's"
    r"|go(?! \w)|thanks|thank you|don't forget to|(?:remember|try|make sure|be sure)(?: to| you)?"
    rf"|(?:start|begin|finish|end) by|whatever you do|(?!{_NOT})you(?:'ve| have)?(?!'))\b ?)+"
)
_TRAILER = re.compile(
    r" (?:please|for me|too|as well|afterwards?|after that|first|last|again|yet)$"
)
_STATEMENT = re.compile(
    rf"(?:{DETERMINER}|i|we|you|it|there|they|he|she|who|what|when|where|why|how|if|as|for|with|in"
    r"|on|at|to|by|is|are|time|nothing|nobody|no|(?:some|every|any)\w+"
    r"|\w+ (?:is|are|was|has|needs))\b"
)
_FINITE = re.compile(r"\b(?:is|are|was|were|has|have|needs?)\b|'s")
_WISH = re.compile(r"\b(?:need|want|'d like|should|must|goes|belongs?)\b")
_UNUSABLE = re.compile(r"\b(?:no|not|forbidden|broken|off.limits|out of (?:bounds|order))\b|n't")
_LEFT = re.compile(
    r"(don't |without )?(?:leav|keep)(?:e|ing)? (.+?) (?:switched |turned )?"
    r"(on|running|off|open|shut|closed|locked|unlocked|alone|untouched|be|where \w+ \w+)"
)
_STAYS = re.compile(r"(.+?) (?:must |should |has to )?(?:stay|remain)s? (\w+)$")
_CHANGES = {"on": "switch off", "running": "switch off", "off": "switch on", "open": "close"}
_CHANGES |= {"shut": "open", "closed": "open", "locked": "unlock", "unlocked": "lock"}
_ORDER = re.compile(r"\b(?:then|after\w*|before|first|once|finally|last\w*|next|start by)\b")


class Clause(NamedTuple):
    #: What it asks for, or "" for a hint such as "it is dark".
    command: str
    #: With the statements around it.
    text: str


class Clauses(NamedTuple):
    wanted: list[Clause]
    #: Each without its "don't".
    unwanted: list[str]
    #: Whether the task says in which order to do things.
    is_ordered: bool


def clauses_of(task: str, things: Collection[str]) -> Clauses:
    text = plain(task).replace("’", "'").rstrip(".!? ")
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    commands, unwanted, remarks = list[str](), list[str](), list[str]()
    joints, last, is_held = set[str](), None, False
    parts = [part.strip() for part in _JOINT.split(text)]
    for at, piece in enumerate(parts):
        if at % 2 or not (core := _core(piece)):
            joints |= {piece} - {""} if at % 2 else set()
            continue
        is_thing = re.match(rf"{DETERMINER}\b", core) or core.startswith(tuple(things))
        is_statement = _FINITE.search(core)
        goes_on = last is remarks and joints <= {"and"} and not re.match(_EXCEPT, core)
        negated = re.fullmatch(rf"(?:{_NOT}|not(?: to)?|no) (.+)", core)
        if negated and not goes_on and not (is_statement and core.startswith("no ")):
            (last := unwanted).append(negated[1])
        elif (
            last
            and last is not remarks
            and joints <= {",", "and"}
            and is_thing
            and not is_statement
        ):
            last[-1] += f" and {core}"
        elif goes_on or _STATEMENT.match(core) or parts[at + 1 : at + 2] == [":"]:
            (last := remarks).append(" ".join([*sorted(filter(str.isalpha, joints)), piece]))
        else:
            is_earlier = last is commands and joints - {",", "but"} in ({"after"}, {"once"})
            is_earlier |= bool(re.search(r"^first\b| first$", piece))
            (last := commands).insert(max(len(commands) - (is_earlier or is_held), 0), core)
            # In "Before you go, lock up", the next clause goes first.
            is_held = "before" in joints and (len(commands) == 1 or bool({".", "then"} & joints))
        joints = set()

    wanted = [Clause(command, command) for command in commands]
    if hint := ", ".join(remarks):
        first = commands[0] if commands else hint * bool(_WISH.search(hint))
        wanted[:1] = [Clause(first, ", ".join([hint, *commands[:1]]))]
    for remark in filter(_UNUSABLE.search, remarks if commands else ()):
        asked = " ".join(commands)
        unwanted += [
            t for t in things if t not in asked and re.search(rf"\b{re.escape(t)}\b", remark)
        ]
    return Clauses(wanted, unwanted, bool(_ORDER.search(text)))


def _core(piece: str) -> str:
    """Drop the courtesies, and turn "leave the door shut" into "don't open the door"."""
    core = _STAYS.sub(r"keep \1 \2", _TRAILER.sub("", _FILLER.sub("", piece.strip(" ,."))))
    if core in ("on", "off"):
        return f"switch it {core}"
    if left := _LEFT.fullmatch(core):
        change = f"{_CHANGES.get(left[3], 'use')} {left[2]}"
        return change if left[1] else f"don't {change}"
    return core
