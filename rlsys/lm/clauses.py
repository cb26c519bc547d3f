"""Cut a request into clauses, and tell commands from prohibitions, conditions and statements."""

import re
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from rlsys.lm.order import in_order, tidied
from rlsys.lm.words import AUXILIARY, DETERMINER, PREPOSITION, is_function_word, lemmas

EXCEPT = r"(?:except(?: for)?|other than|apart from|aside from|besides|excluding|save for)"
_INSTEAD = rf"{EXCEPT}|instead of|rather than|(?:that|which) isn't|without|with no"
_AVOID = r"avoid(?:ing)?|(?:stay|keep|steer)(?:ing)? (?:out of|away from|off|clear of)|hands off"
_NOT = (
    rf"(?:{_INSTEAD}|{_AVOID}|(?:i |we )?don't (?:want|need)(?: you to| to)?|don't(?: bother)?"
    rf"|never"
    r"|neither|nor|skip|ignore|hold off(?: on)?|refrain from|no need (?:to|for)"
    r"|under no circumstances"
    r"|you(?: mustn't| may not| can't| shouldn't|(?:'re| are) not(?: allowed)?(?: to)?))"
)
_IF = (
    r"(?:(?:only )?if|unless|in case|provided(?: that)?|assuming|(?:as|so) long as|whenever|whether"
)
_IF += r"|in the event(?: that)?|on (?:the )?condition(?: that)?|depending on|supposing)"
_ELSE = r"(?:otherwise|(?:or )?else|if not)"
_REASON = r"(?:because|since(?! \w+\W*$)|as(?= (?:i|we|it|they|the|there)\b)|(?:so|such) that|so)"
_SO = re.compile(r", so\b(?! that)")
_JOINT = re.compile(
    rf"[,()—–]| -+ |[&+]|\b(?:and|but|plus|(?<!a )while|whilst|until|{_ELSE}"
    rf"|(?<!'s )(?<!'m )(?<! is )(?<! am )(?<!are )(?<!feel )(?!so long){_REASON})\b"
    rf"|(?<!\bi )(?<!\bwe )(?<!you )(?<!only )\b(?=(?:{_NOT}|{_IF}|leaving|keeping|making sure)\b)"
)
_REWRITES = (
    (r"\b(do|must|should|is|are|does|need|has|have) ?n[o']?t\b", r"\1n't"),
    (r"\bneither (.+?),? nor\b", r"no \1 or"),
    (r"\b(?:sorry|apologies) (?:to|for) [\w' ]+", ""),
    (
        r"\b(?:it is|it's) (?:requested|required|important|essential|vital|necessary) that\b",
        "ensure",
    ),
    (r"\bnot (?:before|until)\b", "after"),
    (r"\bcan ?not\b", "can't"),
    (r"\bbe so (?:kind|good) as to\b", "please"),
    (r"\b(any\w+(?: \w+)?) but\b", r"\1 except"),
    (r"\b(?:as well as|along with|together with)\b", "and"),
    (r"\bwhen (?=you(?:'ve| have (?!a |time)))", "once "),
    (r"(?m)^\s*[-*•] ", ""),
    (r"[\"“”`*]", ""),
    # These only sound like conditions.
    (
        r"\b(?:(?:it would|it'd) be \w+|i(?:'d| would) (?:appreciate it|be \w+)"
        r"|i(?: was)? wonder(?:ing)?)"
        r" if(?: you)?(?: could| would)?\b|\bif you (?:could|would)(?= \w)",
        "please",
    ),
    (
        r"\b(?:if|when(?:ever)?|as soon as|once) (?:you(?: (?:can|could|would|will|please|like|must"
        r"|don't mind|wouldn't mind|(?:have|need) to|(?:get|have) (?:a|the) \w+|have time)"
        r"|(?:'re| are) (?:ready|free|able))|possible|convenient|needed|necessary|need be)"
        r"(?=\W*$|\s*[,.;!?)])|\bwhile you(?:(?:'re| are) (?:at it|there)| do\b)",
        "",
    ),
    (
        r"\b(?:when|once|after) you(?:(?:'re|'ve| are| have) (?:done|finished)| finish)"
        r"(?=\s*[,.;!?]|$)",
        "finally",
    ),
)
_COURTESY = (
    r"please|pls|plz|kindly|thanks?(?: you)?(?: (?:a lot|so much|very much|in advance))?"
    r"|many thanks"
    r"|thx|cheers|ta|for (?:me|us)|(?:right )?now|asap|right away|at once|immediately|quickly|today"
    r"|also|too|as well|though|however|first(?: of all| thing)?|last|beforehand|again|yet"
    r"|(?:could|would|will|can) (?:you|u|some(?:one|body))"
)
_LEAD = re.compile(
    rf"^(?:(?:{_COURTESY}|hey|hi|hello|dear \w+|(?:good )?morning|ok|okay|alright|oh|ah|well|ugh"
    rf"|yo|wow|phew|yuck|h+m+|b+r+"
    r"|sorry|just|only|simply|go(?! \w)|go ahead|(?:mind|care|be able)(?: to)?|let's"
    r"|(?:i|we)(?:'d like| would like| want| need) you to|(?:don't forget|remember|try|be sure) to"
    r"|try(?= not)|(?:start|begin|finish|end)(?: up| off)? (?:by|with)|whatever you do|possibly"
    r"|(?:it's |it is )?time to|(?:would it|it would|it'd) be \w+ to|any chance(?: you could| of)?"
    r"|how about|is there any way you could"
    r"|do you (?:think you could|mind)|(?:we|someone|somebody) (?:needs? to|ha(?:ve|s) to|should"
    r"|must)"
    rf"|(?!{_NOT})you(?:'ve| have| should| must| need to|'ll need to| can"
    rf"| may)?(?: to)?(?!'))\b,? ?)+"
)
_TRAILER = re.compile(rf"(?: (?:{_COURTESY}))+$")
_URGING = re.compile(
    r"(?:do|fix|sort|handle|see to|take care of|get) (?:that|this)(?: out| done)?|sort it(?: out)?"
    r"|do it"
    r"|get it done|hurry(?: up)?|be (?:quick|careful|gentle|a \w+)(?: about it)?|make it (?:quick"
    r"|snappy|so)"
    r"|take your time|help(?: me)?|listen|no (?:rush|hurry)"
)
_WISH = re.compile(
    r"^(?:(?:mak(?:e|ing) (?:sure|certain)|ensur(?:e|ing)|see to it|be sure|(?:the|your|my|our) "
    r"(?:goal|task|job|aim) is(?: to)?|(?:i|we)(?:'d| would)? (?:like|love|prefer|want|need"
    r"|require)"
    r"(?: to(?: have| see| get)?)?)\b(?: that| you)? ?)"
)
_MODAL = re.compile(
    r"\b(?:should|must|shall|ought|needs?|wants?|belongs?|goes|stays?|remains?|(?:has|have|is"
    r"|are) to|can (?:be|go|have)|(?:is|are) wanted"
    r"|(?:should|must|need)n't)\b"
)
_MODAL_NOT = re.compile(
    r"\b(?:(should|must|need)n't|(?:may|shall|is|are) not(?= to| be)|can't(?= be)|(?:doesn't|don't)"
    r"(?= (?:need|have to|go|belong))|(?:should|must) never|(?:isn't|aren't)(?= to))"
)
_SUBJECT = re.compile(
    r"(?:i|we|it|there|they|he|she|who|what|where|why|how|is|are|time|nothing|nobody|(?:some|every"
    r"|any)\w+"
    r"|that's)\b"
)
_FINITE = re.compile(rf"\b{AUXILIARY}\b|\w'(?:re|ve|m|ll)\b|n't\b|\b(?:it|that|there|he|she)'s")
#: A statement with these words rules out what it names.
UNUSABLE = re.compile(r"\b(?:no|not|forbidden|broken|off.limits|out of|reserved|in use)\b|n't")
#: These take back something that was said before.
CORRECTION = re.compile(
    r"\b(?:actually,? no|no,? wait|scratch that|never ?mind|second thoughts?|make that|i mean)\b"
)
IN_THAT_ORDER = r"\b(?:in (?:that|this|the following) order|in order(?! to)|one after the other)\b"
NEGATION = re.compile(r"n't\b|\b(?:no|not|never|none|nothing|neither|nor)\b")


class Mood(Enum):
    #: An imperative, or a wish such as "the door should be shut".
    COMMAND = auto()
    PROHIBITION = auto()
    CONDITION = auto()
    STATEMENT = auto()


class Clause(NamedTuple):
    #: Without its courtesies. A prohibition is also without its "don't", and a condition its "if".
    text: str
    mood: Mood
    #: Where it stands in the request.
    start: int
    #: Whether the request puts it after the clauses before it.
    follows: bool
    #: The words and marks that were cut off before it, and those after it.
    opening: str
    closing: str
    #: Whether it describes a state that is wanted, as an imperative does not.
    is_wish: bool = False

    def opens_with(self, pattern: str) -> bool:
        """Whether these words lead into it, within its sentence."""
        return bool(re.search(rf"\b(?:{pattern})\b[^.;!?]*$", self.opening))

    @property
    def is_question(self) -> bool:
        return (
            bool(re.match(r"(?:is|are|was|were|has|does|did|wh\w+|how)\b", self.text))
            and "?" in self.closing
        )

    @property
    def is_reason(self) -> bool:
        return self.opens_with(_REASON)

    @property
    def is_alternative(self) -> bool:
        return self.opens_with(_ELSE)


def clauses_of(request: str, thing: str) -> list[Clause]:
    """Return the clauses in the order in which they are meant.

    Args:
        thing: A regular expression for the names of things, which tell a list from a new clause.
    """
    text = tidied(request)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    grammar = _Grammar(thing)
    pieces = in_order(text, partial(_split, grammar))
    written = sorted(pieces, key=lambda piece: piece.start)
    clauses: dict[int, Clause] = {}
    last, end = None, 0
    for piece, later in zip(written, [*written[1:], None], strict=False):
        opening, end = text[end : piece.start], piece.start + len(piece.text)
        closing = text[end : later.start if later else None]
        clause = Clause(piece.text, Mood.COMMAND, piece.start, piece.follows, opening, closing)
        clauses[piece.start] = last = _classified(grammar, clause, last)
    clauses |= _reasons([*clauses.values()])
    ordered = [clauses[piece.start] for piece in pieces]
    if re.search(IN_THAT_ORDER, text):
        cut = (
            c._replace(text=re.sub(IN_THAT_ORDER, "", c.text).strip(), follows=True)
            for c in ordered
        )
        return [clause for clause in cut if clause.text]
    return ordered


def _reasons(clauses: list[Clause]) -> dict[int, Clause]:
    """In "A, so B", all of A is a reason, unless it is an imperative and B its purpose."""
    found, first = {}, 0
    for at, clause in enumerate(clauses):
        first = at if re.search(r"[.;!?\n]", clause.opening) else first
        if at > first and _SO.search(clause.opening) and not _is_imperative(clauses[first]):
            for each in clauses[first:at]:
                if each.mood is Mood.COMMAND:
                    found[each.start] = each._replace(mood=Mood.STATEMENT, opening="because ")
            if clause.mood is Mood.STATEMENT and _MODAL.search(clause.text):
                found[clause.start] = clause._replace(mood=Mood.COMMAND, is_wish=True)
    return found


def _is_imperative(clause: Clause) -> bool:
    verb, following, *_ = *clause.text.split(), "", ""
    is_verb = verb in lemmas(verb).get("VERB", ()) and following not in ("", "of")
    return clause.mood is not Mood.STATEMENT and (is_verb or clause.is_wish)


def _core(text: str) -> str:
    core = _TRAILER.sub("", _LEAD.sub("", text.strip(" ,'"))).strip()
    return "" if _URGING.fullmatch(core) else core


class _Grammar:
    def __init__(self, thing: str) -> None:
        self.thing = thing = rf"\b(?:{thing})\b"
        self.opens = re.compile(rf"{DETERMINER}\b|{thing}").match
        self.ends = re.compile(rf"(?:{thing}|\b{DETERMINER} (?!{thing})\w+(?: \w+)?)$").search
        self.is_bare = re.compile(
            rf"(?:{DETERMINER} (?:\w+ )?)?{thing}"
            rf"|{DETERMINER}(?: (?!{thing}|{PREPOSITION}\b)\w+){{1,2}}"
        ).fullmatch
        self.is_whole = re.compile(
            rf"(?:{thing}|\b(?:it|them)\b)(?:.*\b{PREPOSITION}\b| {thing})"
        ).search
        self.others_wish = re.compile(
            rf"^(?:(?!{thing})\w+ ){{1,3}}?(?:wants?|would like|(?:has )?asked for|requests) "
            rf"(?=(?:{DETERMINER} )?{thing} \w)"
        )
        self._conjugated = re.compile(rf"(?:{DETERMINER} (?:\w+ )*?\w+|{thing})(?:'s\b| (\w+s)\b)")

    def is_finite(self, text: str) -> bool:
        """Whether it has a subject with its verb."""
        if not (self.opens(text) or _SUBJECT.match(text)):
            return bool(re.match(r"\w+(?: \w+)? (?:is|are|was|were|has|needs)\b|\w+'s \w+", text))
        verb = self._conjugated.match(text)
        is_verb = verb and (not verb[1] or ("VERB" in lemmas(verb[1]) and verb.end() < len(text)))
        # So has "the guest ordered a tea", where a past form has an object.
        pairs = re.findall(rf"(\w+) (?={DETERMINER}\b|{self.thing})", text)
        is_verb = is_verb or any(
            w not in lemmas(w).get("VERB", (w,)) and not w.endswith("ing") for w in pairs
        )
        return bool(is_verb or _FINITE.search(text) or _MODAL.search(text) or not self.opens(text))


def _split(grammar: _Grammar, stretch: str) -> list[str]:
    """Cut at conjunctions and commas, except for those in a list of things."""
    spans, start = list[list[int]](), 0
    for joint in (*_JOINT.finditer(stretch), None):
        end = joint.start() if joint else len(stretch)
        if _core(part := stretch[start:end]).strip("-/ "):
            spans.append([start + len(part) - len(part.lstrip()), start + len(part.rstrip())])
        start = joint.end() if joint else end

    def text(at: int) -> str:
        return _core(stretch[slice(*spans[at])])

    def joint_before(at: int) -> str:
        return stretch[spans[at - 1][1] : spans[at][0]].strip()

    def is_listed(at: int) -> bool:
        is_plain = at < len(spans) and re.fullmatch(r",? ?(?:and|plus|[,&+])", joint_before(at))
        return bool(is_plain and grammar.opens(text(at)))

    at = 0
    while at < len(spans):
        left, end, is_first = text(at), at + 1, stretch[: spans[at][1]].endswith(" first")
        # The list goes on to its "and". What follows its last thing may be said of all of them.
        while grammar.ends(left) and is_listed(end) and not is_first:
            end += 1
            if not grammar.is_bare(text(end - 1)):
                wish = _WISH.sub("", left)
                is_open = not (grammar.is_whole(wish) or grammar.is_finite(text(end - 1)))
                closed = [n + 1 for n in range(at + 1, end - 1) if joint_before(n) != ","]
                if closed and joint_before(end - 1).startswith(","):
                    end = closed[-1]
                elif not (grammar.is_bare(wish) or (is_open and not grammar.is_finite(wish))):
                    end = at + 1
                break
        spans[at:end] = [[spans[at][0], spans[end - 1][1]]]
        at += 1
    return [stretch[start:end] for start, end in spans]


def _classified(grammar: _Grammar, clause: Clause, last: Clause | None) -> Clause:
    text = _core(clause.text)

    def result(mood: Mood, rest: str, is_wish: bool = False) -> Clause:
        cut = clause.text[: max(clause.text.find(rest), 0)]
        rest = " ".join(rest.split())
        return clause._replace(text=rest, mood=mood, opening=clause.opening + cut, is_wish=is_wish)

    if condition := re.fullmatch(rf"(?:{_IF}|should(?= {grammar.thing}| the))\b ?(.*)", text):
        return result(Mood.CONDITION, condition[1])
    # "The curator wants it moved" is a wish like "I want it moved".
    text = grammar.others_wish.sub("i want ", text)
    is_wish = bool(_WISH.match(text))
    text = _core(_WISH.sub("", text)) or text
    if absent := re.fullmatch(r"there(?:( should| must) be|'s| is| are) (no .+)", text):
        is_wish |= bool(absent[1])
        text = absent[2] if is_wish else text
    is_finite = grammar.is_finite(text)
    if clause.opens_with("when|as soon as") and not clause.text.startswith("you"):
        return result(Mood.CONDITION, text)
    goes_on = last is not None and clause.opening.strip() in ("and", ",", ", and")
    negated = re.fullmatch(rf"(?:{_NOT}|not(?: to)?|no|none (?:of|for)) (.+)", text)
    if negated and not (
        text.startswith("no ") and is_finite and not (is_wish or _MODAL.search(text))
    ):
        # In "I'm tired and don't want to stand", the statement goes on.
        if not (goes_on and last and last.mood is Mood.STATEMENT and "and" in clause.opening):
            return result(Mood.PROHIBITION, negated[1], is_wish or is_finite)
        return result(Mood.STATEMENT, text)
    if is_finite and grammar.opens(text) and _MODAL_NOT.search(text):
        return result(Mood.PROHIBITION, _MODAL_NOT.sub(lambda m: m[1] or "", text), True)
    is_wish |= is_finite and bool(_MODAL.search(text)) and not clause.is_reason
    # In "make sure that A is open and B is shut", the wish goes on.
    is_named = re.match(rf"(?:{DETERMINER} )?{grammar.thing}", text)
    is_wish |= bool(goes_on and last and last.is_wish and is_named)
    is_wish &= not re.match(r"(?:i|we) \w+n't", text)
    if is_wish and is_finite and (negation := re.search(r"n't\b| not\b| no longer\b", text)):
        return result(Mood.PROHIBITION, text.replace(negation[0], "", 1), True)
    if is_finite and not is_wish and not clause.opens_with("after|once|until|before"):
        return result(Mood.STATEMENT, text)
    # "The donors arrive at six" has a verb, and is about no thing.
    is_news = grammar.opens(text) and not (is_wish or goes_on or re.search(grammar.thing, text))
    if is_news and any(
        w in lemmas(w).get("VERB", ()) and not is_function_word(w) for w in text.split()[2:]
    ):
        return result(Mood.STATEMENT, text)
    # In "put A on B and C on D", the verb goes on, and so does a "don't".
    if goes_on and last and grammar.opens(text) and not (is_finite or last.is_wish):
        verb = re.match(rf"(.*?)(?:\b{DETERMINER}\b|{grammar.thing})", last.text)
        if verb and last.mood in (Mood.COMMAND, Mood.PROHIBITION) and grammar.is_whole(text):
            return result(last.mood, text)._replace(text=verb[1] + text)
    return result(Mood.COMMAND, text, is_wish or bool(grammar.opens(text)))
