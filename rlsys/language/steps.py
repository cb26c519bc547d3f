"""An instruction's steps: its clauses in the order meant, and how they depend on each other."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from rlsys.envs.event_names import DIRECTION
from rlsys.lm.clauses import Clause, Mood, clauses_of
from rlsys.lm.order import tidied
from rlsys.lm.words import AUXILIARY, DETERMINER, NUMBERS, can_be, is_function_word, lemmas, roots


class Link(Enum):
    """What a subordinate clause says of the steps that it governs."""

    #: They are meant only if it holds, or only at the times when it holds.
    IF = auto()
    WHEN = auto()
    #: They are meant from then on, or up to then.
    AFTER = auto()
    UNTIL = auto()


class InstructionStep(NamedTuple):
    #: As it was said, and without its "don't" or "if".
    text: str
    core: str
    mood: Mood = Mood.COMMAND
    #: How often to do it, as in "jump twice".
    times: int = 1
    #: The text around it, if that may judge it, as "and you lose" does "touch the lava".
    context: str = ""
    link: Link | None = None
    #: The numbers of the steps that the link is about.
    governs: tuple[int, ...] = ()
    #: Whether it speaks of doing something too soon, as "don't jump yet" does.
    too_soon: bool = False


_MAX_TIMES, _OFTEN = 20, 8
#: The entailment model reads little more than twice this many characters.
_CONTEXT = 160
_COUNTS = {"twice": "2", "both": "2", "thrice": "3", **NUMBERS}
_REPEATS = re.compile(r"\bkeeps? \w+ing\b|repeatedly|after (?:an|the )other|(?:several|many) times")
_LINKS = {
    Link.WHEN: "when|whenever|while|whilst|as soon as",
    Link.AFTER: "after(?! (?:that|this|which))|once",
    Link.UNTIL: "until|before(?! (?:that|this))|prior to",
}
_JOINTS = re.compile(
    rf".*(?:[^\w' ]|\b(?:and|but|then|so|just|please|first|finally|next|after that|otherwise|else"
    rf"|{'|'.join(_LINKS.values())})\b)",
    re.DOTALL,
)
_BINDING = f"to|and|or|then|you|{AUXILIARY}|{DETERMINER}"
_UNPUNCTUATED = re.compile(r"(?:^|(?<=[.;!?] ))(?:if|when|once|before|after) [^,.;!?]+(?![^.;!?])")
_REWRITES = (
    (r"\b(?:'?till?)\b", "until"),
    (r",? (?:start|beginn)ing (?:with|from) ([^,.;!?]+)", r", but first \1"),
    (r", ((?:the )?\w+(?: ones?)?) first(?=\W*$|[.;!])", r", but first \1"),
    (r",? (?:end|finish)ing with ([^,.;!?]+)", r", then \1"),
    # For a plan these are courtesies. For an action they are conditions.
    (r"\b(?:if|when|whenever|as) (?:needed|necessary|you (?:must|\w+ to)(?! \w))", "if in need"),
    (r"\bwhil(?:e|st) (?=\w+ing (?!is\b))", "and "),
    (rf"\b({DIRECTION}) (?=(?:(?:{DIRECTION})\b ?)+(?:[^\w ]|$))", r"\1, "),
)


def parse_steps(instruction: str, things: Sequence[str] = ()) -> list[InstructionStep]:
    """Return the steps. "Before you walk left, get down the rope" starts with the rope.

    Args:
        things: The nouns of the events' names.
    """
    text = tidied(instruction)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = _UNPUNCTUATED.sub(_with_comma, text)
    thing = "|".join(f"{re.escape(each)}s?" for each in things) or "(?!)"
    clauses = clauses_of(text, thing)
    clauses = [clause for clause in clauses if re.search(r"[^\W\d_]", clause.text)]
    written = sorted(clauses, key=lambda clause: clause.start)
    links = {clause: (link, governed) for clause, link, governed in _links(written)}
    # Plain commands do not judge each other, though "left, then right" sounds like a contradiction.
    is_plain = not links and all(map(_is_command, clauses))
    # "Crash and you lose" only looks like a command.
    premises = [a for a, b in pairwise(written) if b.opens_with("and") and _is_sentence(b)]
    banned = {w for clause in clauses if clause.mood is Mood.PROHIBITION for w in _words(clause)}
    steps = []
    for clause in clauses:
        link, governed = links.get(clause, (None, []))
        forbids = clause.mood is Mood.PROHIBITION and not link
        commands = _is_command(clause) and not link and clause not in premises
        core = _with_noun(clause, written, thing)
        said = _lead(clause) + core
        # In "don't jump, go left, then jump", the ban does not judge the later jump either.
        is_apart = is_plain or (commands and not _words(clause).isdisjoint(banned))
        soon = rf"{re.escape(clause.text)} (?:first|yet)\b"
        steps.append(
            InstructionStep(
                said,
                core,
                Mood.PROHIBITION if forbids else Mood.COMMAND if commands else Mood.STATEMENT,
                _times(clause.text),
                "" if is_apart else _around(text, clause.start),
                link,
                tuple(map(clauses.index, governed)),
                bool(re.search(soon, text) or re.search(r"\b(?:first|too (?:soon|early))\b", said)),
            )
        )
    return steps


def _with_comma(sentence: re.Match[str]) -> str:
    """Put in the comma that "before you turn left go up" lacks."""
    words = sentence[0].split(" ")
    for at in range(3, len(words) - 1):
        has_object = re.fullmatch(f"{DIRECTION}|{DETERMINER}", words[at + 1])
        if has_object and _is_verb(words[at]) and not re.fullmatch(_BINDING, words[at - 1]):
            return f"{' '.join(words[:at])}, {' '.join(words[at:])}"
    return sentence[0]


def _lead(clause: Clause) -> str:
    """Return the words that were cut off before it, such as "don't"."""
    return _JOINTS.sub("", clause.opening).lstrip()


def _with_noun(clause: Clause, written: Sequence[Clause], thing: str) -> str:
    """Put the thing that the clause before ends with in the place of an "it" that is an object."""
    before = written[at - 1].text if (at := written.index(clause)) else ""
    named = re.findall(rf"\bthe (?:\w+ )?(?:{thing})\b", before)
    pronoun = r"(?<=\w )(?<!make )(?<!let )(?:it|him|her|them)\b(?!')"
    return re.sub(pronoun, named[-1], clause.text, count=1) if named else clause.text


def _words(clause: Clause) -> set[str]:
    return {root for word in clause.text.split() if can_be("", word) for root in roots(word)}


def _is_verb(word: str) -> bool:
    return word in lemmas(word).get("VERB", ()) and not is_function_word(word)


def _is_sentence(clause: Clause) -> bool:
    """Whether it has a subject, which `clauses_of` takes for a courtesy if that is "you"."""
    said = _lead(clause) + clause.text
    is_own = re.match(r"(?:you|it|that)(?:'\w+| (?!should|must|need|have to|can |may ))", said)
    return clause.mood is Mood.STATEMENT or (clause.mood is Mood.COMMAND and bool(is_own))


def _is_command(clause: Clause) -> bool:
    """An imperative, or a bare direction such as "left past the gate"."""
    first = clause.text.split()[0]
    if _is_sentence(clause):
        return False
    leads = _is_verb(first) or re.fullmatch(DIRECTION, first) or not lemmas(first)
    return clause.mood is Mood.COMMAND and bool(leads) and not re.match(r"\w+(?:ing|'\w+)$", first)


def _links(written: Sequence[Clause]) -> Iterator[tuple[Clause, Link, list[Clause]]]:
    """Yield each subordinate clause that governs commands or prohibitions, with those."""
    for at, clause in enumerate(written):
        before = written[at - 1] if at and not re.search(r"[.;!?\n]", clause.opening) else None
        link = next((link for link, words in _LINKS.items() if clause.opens_with(words)), None)
        if before and before.mood is Mood.PROHIBITION and clause.opens_with("without"):
            link = Link.UNTIL
        if not (link := link or (Link.IF if clause.mood is Mood.CONDITION else None)):
            continue
        later: list[Clause] = []
        for other in written[at + 1 :]:
            if re.search(r"[.;!?\n]" + r"|\bthen\b" * bool(later), other.opening):
                break
            later.append(other)
        leads = not before or (later and re.search(r",|\b(?:and|but|then|so)\b", clause.opening))
        governed = later if leads or not before else [before]
        if link in (Link.IF, Link.WHEN):
            governed = governed + [other for other in written[at + 1 :] if other.is_alternative][:1]
        if governed := [c for c in governed if c.mood is Mood.PROHIBITION or _is_command(c)]:
            yield clause, link, governed


def _around(text: str, start: int) -> str:
    if len(text) > 2 * _CONTEXT:
        ends = [0, *(found.end() for found in re.finditer(r"[,.;!?\n]", text)), len(text)]
        near = [end for end in ends if abs(end - start) <= _CONTEXT]
        first = min(near, default=start)
        text = text[min(first, start) : max(*near, start + _CONTEXT // 2)]
    return " ".join(text.split()).rstrip(",.;!")


def _times(text: str) -> int:
    words = re.findall(r"[^\W_]+", text)
    for word, following in zip(words, [*words[1:], ""], strict=False):
        digits = _COUNTS.get(word, word)
        is_measure = following.startswith(("step", "second", "pixel", "square", "cell", "point"))
        if digits.isdecimal() and len(digits) < 4 and int(digits) > 1 and not is_measure:
            return min(int(digits), _MAX_TIMES)
    return _OFTEN if _REPEATS.search(text) else 1
