"""Account for every clause of a request, as aims, prohibitions or remarks, or else decline it."""

import re
from collections.abc import Sequence

from rlsys.lm.clauses import CORRECTION, IN_THAT_ORDER, UNUSABLE, Clause, Mood, clauses_of
from rlsys.lm.words import is_function_word, is_light, lemmas, roots
from rlsys.planning.goal import NoPlan
from rlsys.planning.models import LazyModels
from rlsys.planning.reading.aims import is_met, placed_as
from rlsys.planning.reading.brief import Brief
from rlsys.planning.reading.choosing import Chooser
from rlsys.planning.reading.conditions import applying
from rlsys.planning.reading.discourse import LIST, PRONOUNS, Discourse
from rlsys.planning.reading.mentions import MARK, THING
from rlsys.planning.reading.names import Names
from rlsys.planning.reading.noun_phrases import marked
from rlsys.planning.reading.phrases import PhraseReader
from rlsys.planning.reading.vocabulary import Aim, Vocabulary

_OBJECT = rf"(?:{LIST}|it|them)"
_AT_END = r"\b(?:(?:at|in|by) the end|end(?:s|ed)? up|eventually|when you leave)\b"
#: "Leave A alone", "keep A where it is", "A stays put".
_HOLD = re.compile(
    rf"(?:(?:leav|keep|let)\w* ({_OBJECT})(?= )|({_OBJECT}) (?:\w+ ){{0,2}}(?:stay|remain"
    rf"|be left)s?)"
    r"(?: (?:exactly |right )?(?:(alone|untouched|be|from (?:it|this))|put|where (?:it|they)\W\w+"
    r"|in (?:its |their )?place|as (?:it |they )?(?:is|are)))?"
)
#: What follows a "don't" or a "without" that is about an object as a whole.
_AVOID = re.compile(
    r"(?:(?:(touch|us(?=e|ing)|disturb|involv|go(?:ing)? near|mess\w* with|mov|shift)\w*"
    rf"|in|on|to|at|with|for) )?({_OBJECT})(?: at all)?"
)
_BACK = re.compile(
    r"(?: back)? (?:to )?(?:where (?:it|they|you) [\w ]+"
    r"|(?:in |to )?(?:its|their) (?:\w+ )?(?:place|position|spot)s?)$| back$"
)
#: "The same for B", "so should B", or "B" alone.
_AGAIN = re.compile(
    r"(?:(?:do )?(?:the )?same (?:thing |goes )?(?:for|with|to) |likewise (?:for )?"
    rf"|(?:as |so )?(?:do|does|should|must|is) )?({LIST})"
)
_MEANS = re.compile(rf"(?:us(?:e|ing)|with) (?:only )?({THING})(?: only| for (?:it|this|that))?")
_PURPOSE = re.compile(r"(?<=\d) for (?:\w+ing|later|\w*day|tomorrow|tonight)$| together\b")


class Reader:
    """It loads a model only for words that are not the domain's own."""

    def __init__(self, vocabulary: Vocabulary, models: LazyModels) -> None:
        self.vocabulary = vocabulary
        self._names, self._chooser = Names(vocabulary, models), Chooser(vocabulary, models)

    def read(self, request: str) -> Brief:
        text, mentions = marked(request, self._names)
        if correction := CORRECTION.search(text):
            raise NoPlan(
                f"It is unclear what {correction[0]!r} takes back. Say only what you mean."
            )
        brief, discourse = Brief(self.vocabulary), Discourse(self.vocabulary, mentions)
        _Reading(brief, discourse, PhraseReader(brief, discourse, self._chooser), text).run()
        return brief


class _Reading:
    """Clauses are read as they are written, for the sake of pronouns, and then put in order."""

    def __init__(
        self, brief: Brief, discourse: Discourse, phrases: PhraseReader, text: str
    ) -> None:
        self._brief, self._discourse, self._phrases = brief, discourse, phrases
        self._vocabulary, self._named = brief.vocabulary, discourse.named
        self._ordered = [clause for clause in clauses_of(text, THING) if not clause.is_question]
        self._written = sorted(self._ordered, key=lambda clause: clause.start)
        self._is_in_order = bool(re.search(IN_THAT_ORDER, text))
        #: Objects to leave alone, each with whether it may not even be touched.
        self._held: dict[str, bool] = {}
        self._remarks: list[Clause] = []

    def run(self) -> None:
        rest = applying(self._written, self._discourse, self._phrases.truth, self._is_command)
        self._exclude(rest)
        # Statements are goals where nothing else is, and after a clause that they spell out.
        states_goals, aims = not any(map(self._is_command, rest)), {}
        while rest:
            clause, *rest = rest
            if rest and (joined := self._with_list(clause, rest[0])):
                clause, rest = joined, rest[1:]
            if clause.mood is Mood.PROHIBITION:
                aims[clause.start] = self._prohibit(clause, rest)
            elif clause.mood is Mood.COMMAND and self._is_heading(clause, rest):
                states_goals = True
            elif clause.mood is Mood.STATEMENT and not (states_goals and self._named(clause.text)):
                self._remark(clause)
            elif clause.mood is Mood.STATEMENT or self._asks(clause):
                aims[clause.start] = self._wanted(clause, rest)
        self._put_in_order(aims)
        if not self._brief.aims and (self._brief.bans or self._held):
            raise NoPlan("It says what not to do, but not what to do.")
        if not self._brief.aims:
            raise NoPlan("It asks for nothing that is in this domain's words. Say it as a command.")
        self._account_for_remarks()
        for name, is_untouched in self._held.items():
            self._brief.hold(name, is_untouched)

    def _put_in_order(self, aims: dict[int, list[Aim]]) -> None:
        ordered, stage, follows = self._brief.aims, 0, False
        for number, clause in enumerate(self._ordered):
            follows |= clause.follows
            is_imperative = not clause.is_wish and not clause.text.startswith(MARK)
            is_imperative &= not is_function_word(clause.text.partition(" ")[0])
            for aim in aims.get(clause.start, ()):
                stage, follows = stage + (follows and bool(ordered)), self._is_in_order
                ordered.append(aim._replace(stage=stage, command=number if is_imperative else None))

    def _is_command(self, clause: Clause) -> bool:
        return clause.mood is Mood.COMMAND and self._asks(clause)

    def _asks(self, clause: Clause) -> bool:
        """Whether a clause is more than a greeting, a title, a signature or a deadline."""
        words = re.findall(r"[\w']+", clause.text)
        own = (roots(word) & self._vocabulary.frame_roots for word in words if not is_light(word))
        if self._named(clause.text) or any(own):
            return True
        if not words or clause.opens_with("before|prior to"):
            return not {*words}.isdisjoint(PRONOUNS)
        kinds, is_short = lemmas(words[0]), len(words) < 3
        is_verb = "VERB" in kinds and not (words[0].endswith("s") or ("ADJ" in kinds and is_short))
        is_new_verb = not kinds and any(map(is_function_word, words[1:2]))
        # In "label the blood, plasma and urine", the unknown word is one of a list.
        before = "".join([each.text for each in self._written if each.start < clause.start][-1:])
        is_listed = (
            clause.opening.strip() == "," and "and" in clause.closing and before[-1:].isdigit()
        )
        is_joined = clause.opens_with("and|then|after|once|when|until")
        return is_verb or is_new_verb or is_listed or is_joined or clause.is_wish

    def _exclude(self, clauses: Sequence[Clause]) -> None:
        """Take out of every set the objects that some clause says to leave."""
        mentions = self._discourse.mentions
        for clause in clauses:
            if (_AVOID if clause.mood is Mood.PROHIBITION else _HOLD).fullmatch(clause.text):
                names = {name for mention in self._named(clause.text) for name in mention.members}
                for at, mention in enumerate(mentions):
                    if not (mention.is_named or names.issuperset(mention.members)):
                        mentions[at] = mention.without(names)

    def _with_list(self, clause: Clause, following: Clause) -> Clause | None:
        """Join "Label these: A and B"."""
        if ":" not in clause.closing or not re.fullmatch(LIST, following.text):
            return None
        sets = [
            mark for mark in re.findall(THING, clause.text) if not self._named(mark)[0].is_named
        ]
        slot = "|".join([*(rf"{mark}\b" for mark in sets), r"\b(?:these|the following)\b", "$"])
        text = re.sub(slot, f" {following.text} ", clause.text, count=1)
        return clause._replace(text=" ".join(text.split()), closing=following.closing)

    def _is_heading(self, clause: Clause, following: Sequence[Clause]) -> bool:
        """Whether a clause only sums up those after it, as in "Build a tower: A on B"."""
        mentions = self._named(clause.text)
        later = {name for each in following for m in self._named(each.text) for name in m.members}
        if not later or any(mention.is_named for mention in mentions):
            return False
        is_about = bool(mentions) and all(later.intersection(each.members) for each in mentions)
        if ":" not in clause.closing and not following[0].opens_with("(?:so|such) that"):
            return is_about and mentions[0].is_counted and following[0].mood is Mood.STATEMENT
        # In "minibars: refill 12", the title is what the next clause is about.
        if all(roots(word) & self._vocabulary.frame_roots for word in clause.text.split()):
            return False
        return is_about or not self._phrases.spelled(self._discourse.phrase(clause.text, True))

    def _remark(self, clause: Clause) -> None:
        if self._named(clause.text):
            if (truth := self._phrases.truth(clause.text)) is False:
                shown = self._discourse.shown(clause.text)
                raise NoPlan(f"It says {shown}, which is not so in the first state.")
            self._discourse.note(clause.text)
            self._remarks += [clause] * (truth is None)

    def _account_for_remarks(self) -> None:
        """An object that no aim is about must be unusable, or part of a reason."""
        asked = self._brief.objects()
        for clause in self._remarks:
            named = self._named(clause.text)
            others = [
                each for each in named if asked.isdisjoint(each.members) and not each.is_loose
            ]
            is_reason = clause.is_reason or others != named or re.match(r"(?:i|we)\b", clause.text)
            if UNUSABLE.search(clause.text):
                self._held |= {name: True for mention in others for name in mention.members}
            elif others and not is_reason:
                shown = self._discourse.shown(clause.text)
                raise NoPlan(f"It is unclear what {shown} asks for. Say it as a command.")

    def _wanted(self, clause: Clause, following: Sequence[Clause]) -> list[Aim]:
        discourse, text = self._discourse, " ".join(re.sub(_AT_END, "", clause.text).split())
        if hold := _HOLD.fullmatch(text):
            self._hold(hold[1] or hold[2], is_untouched=bool(hold[3]))
            return []
        again = ":" not in clause.closing and _AGAIN.fullmatch(text)
        if again and (phrase := discourse.instead(again[1])):
            return self._phrases.read(phrase)
        if re.fullmatch(LIST, text) and following:
            discourse.earlier.append(discourse.phrase(text, False).arguments)
            self._remarks.append(clause)
            return []
        if means := _MEANS.fullmatch(text):
            chosen = discourse.joined(means[1]).members
            self._held |= {
                name: True for name in self._vocabulary.kind_of(chosen) if name not in chosen
            }
            return []
        text = _PURPOSE.sub("", re.sub(rf"^us(?:e|ing) ({THING}) to (.+)", r"\2 using \1", text))
        if clause.mood is Mood.STATEMENT and (negation := re.search(r"n't\b| not\b", text)):
            phrase = discourse.phrase(text.replace(negation[0], "", 1), False)
            return self._brief.forbid(self._phrases.read(phrase), is_state=True)
        is_result = re.match(rf"{THING}|(?:get|have|make|leav\w+|keep\w*) \S+ \w+$", text)
        is_imperative = clause.mood is Mood.COMMAND and not (clause.is_wish or is_result)
        return self._moves(text, following) or self._asked(text, is_imperative, following)

    def _moves(self, text: str, following: Sequence[Clause]) -> list[Aim]:
        discourse = self._discourse
        beside = re.fullmatch(rf"(\w+) ({_OBJECT}) (?:to )?where ({THING}) is", text)
        shorter, is_back = _BACK.subn("", beside[2] if beside else text)
        phrase = discourse.phrase(shorter, True, following)
        if not beside:
            aims = self._phrases.moves(phrase, bool(is_back))
        elif (
            is_light(beside[1])
            and phrase.arguments
            and (place := discourse.joined(beside[3])).is_named
        ):
            names = phrase.arguments[0].mention.meant
            aims = [placed_as(self._vocabulary, name, place.members[0]) for name in names]
        else:
            aims = []
        discourse.earlier += [phrase.arguments] * bool(aims)
        return aims

    def _asked(self, text: str, is_imperative: bool, following: Sequence[Clause]) -> list[Aim]:
        vocabulary, brief = self._vocabulary, self._brief
        aims = self._phrases.read(self._discourse.phrase(text, is_imperative, following), following)
        if verb := re.search(r"\b(?:(leav|left\b)|keep|kept|stay|remain)", text):
            met = [aim for aim in aims if len(aim.ways) == 1 and is_met(vocabulary, aim)]
            if met != aims and not vocabulary.knows_first_state:
                shown = self._discourse.shown(text)
                raise NoPlan(f"Without a world model it is unknown whether {shown} needs a change.")
            kept = brief.rather_keep if verb[1] else brief.keep
            kept += (literal for aim in met for literal in aim.ways[0])
        return [
            aim if is_imperative or not aim.ways else aim._replace(is_deed=False) for aim in aims
        ]

    def _hold(self, text: str, is_untouched: bool) -> None:
        if not (arguments := self._discourse.phrase(text, True).arguments):
            raise NoPlan(f"It is unclear what {text!r} means. Name the object.")
        self._discourse.earlier.append(arguments)
        # A short plan leaves "everything else" alone anyway.
        if not (mention := arguments[0].mention).is_loose:
            self._held |= dict.fromkeys(mention.meant, is_untouched)

    def _prohibit(self, clause: Clause, following: Sequence[Clause]) -> list[Aim]:
        """Return what must be undone for it."""
        is_timed = any(c.opens_with("until|before") and self._asks(c) for c in following[:1])
        if ":" in clause.closing or is_timed:
            raise NoPlan("It is unclear how far its prohibition reaches. Say what to do, in order.")
        is_final = bool(re.search(rf"{_AT_END}|\b(?:leav|left\b)", clause.text))
        whole, undone = " ".join(re.sub(_AT_END, "", clause.text).split()), []
        texts = re.split(rf",? n?or (?!{THING})|(?<!\d),? n?or ", whole)
        for at, text in enumerate(texts):
            if avoided := _AVOID.fullmatch(text):
                self._avoid(clause, *avoided.groups())
                continue
            rest = [clause._replace(text=later, opening="") for later in texts[at + 1 :]]
            known = {n for each in self._discourse.earlier for a in each for n in a.mention.members}
            is_state, text = is_final or clause.is_wish, re.sub(r"^(?:let|allow) ", "", text)
            if re.fullmatch(rf"\w+ {THING}", text) and self._named(text)[0].is_loose:
                text = text.split()[0]  # "Don't sell anything" forbids all selling.
            phrase = self._discourse.phrase(text, not is_state, [*rest, *following])
            aims = self._phrases.read(phrase, rest, is_ban=True)
            undone += self._brief.forbid(aims, is_state, is_final)
            if aims:
                continue
            # What no action resembles cannot happen. Its objects are avoided, if a plan can do so.
            is_deed = clause.opens_with("without") and re.search(r"ing\b", text)
            if (
                is_final
                or is_deed
                or any(known.intersection(a.mention.members) for a in phrase.arguments)
            ):
                shown = self._discourse.shown(text)
                raise NoPlan(f"It forbids {shown}, which no action or fact of this domain means.")
            self._remarks.append(clause._replace(text=f"not {text}"))
        return undone

    def _avoid(self, clause: Clause, verb: str | None, things: str) -> None:
        """Read "not B" as the last command for B, and "without B" as B's having no part."""
        is_absent = clause.opens_with(r"without|avoid\w*|with no|off|from|of(?<!instead of)")
        if (
            things.startswith(MARK)
            and not (verb or is_absent)
            and (other := self._discourse.instead(things))
        ):
            with self._discourse.aside():
                aims = self._phrases.read(other, is_ban=True)
            if aims:
                self._brief.forbid([aim for aim in aims if not is_met(self._vocabulary, aim)])
                return
        self._hold(things, is_untouched=verb not in ("mov", "shift"))
