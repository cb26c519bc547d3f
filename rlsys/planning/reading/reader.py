"""Account for every clause of a request, as a goal, a prohibition or a remark, or decline it."""

import re
from collections.abc import Sequence

from rlsys.lm.clauses import CORRECTION, IN_THAT_ORDER, UNUSABLE, Clause, Mood, clauses_of
from rlsys.lm.words import DETERMINER, is_function_word, is_light, lemmas, roots
from rlsys.planning.goal import NoPlan
from rlsys.planning.models import LazyModels
from rlsys.planning.reading.conditions import applying
from rlsys.planning.reading.discourse import LIST, PRONOUNS, Discourse
from rlsys.planning.reading.mentions import MARK, THING
from rlsys.planning.reading.names import Names
from rlsys.planning.reading.noun_phrases import marked
from rlsys.planning.reading.phrases import PhraseReader
from rlsys.planning.reading.ranking import Ranker
from rlsys.planning.reading.requirements import Requirements
from rlsys.planning.reading.subgoals import is_met
from rlsys.planning.reading.vocabulary import Subgoal, Vocabulary

_OBJECT = rf"(?:{LIST}|it|them)"
_AT_END = (
    r"\b(?:(?:again )?(?:at|in|by) the end|by (?:the time .+|\w*(?:time|noon|day|night))"
    r"|end(?:s|ed)? up|eventually|when you leave)\b"
)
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


class Reader:
    """It loads a model only for words that are not the domain's own."""

    def __init__(self, vocabulary: Vocabulary, models: LazyModels) -> None:
        self.vocabulary = vocabulary
        self._names, self._ranker = Names(vocabulary, models), Ranker(vocabulary, models)

    def read(self, request: str) -> Requirements:
        text, mentions = marked(request, self._names)
        if correction := CORRECTION.search(text):
            raise NoPlan(
                f"It is unclear what {correction[0]!r} takes back. Say only what you mean."
            )
        requirements, discourse = (
            Requirements(self.vocabulary),
            Discourse(self.vocabulary, mentions),
        )
        _Reading(
            requirements, discourse, PhraseReader(requirements, discourse, self._ranker), text
        ).run()
        return requirements


class _Reading:
    """Clauses are read as they are written, for the sake of pronouns, and then put in order."""

    def __init__(
        self, requirements: Requirements, discourse: Discourse, phrases: PhraseReader, text: str
    ) -> None:
        self._requirements, self._discourse, self._phrases = requirements, discourse, phrases
        self._vocabulary, self._named = requirements.vocabulary, discourse.named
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
        states_goals, subgoals = not any(map(self._is_command, rest)), {}
        while rest:
            clause, *rest = rest
            if clause.mood is Mood.PROHIBITION:
                subgoals[clause.start] = self._prohibit(clause, rest)
            elif clause.mood is Mood.COMMAND and self._is_heading(clause, rest):
                states_goals = True
            elif clause.mood is Mood.STATEMENT and not (states_goals and self._named(clause.text)):
                self._remark(clause)
            elif clause.mood is Mood.STATEMENT or self._asks(clause):
                try:
                    subgoals[clause.start] = self._wanted(clause, rest)
                except NoPlan:
                    # "The engineers want to get into A" may only lead up to the request.
                    if subgoals or not (rest and self._has_outside_subject(clause)):
                        raise
                    self._remark(clause)
        self._put_in_order(subgoals)
        if not self._requirements.subgoals and (self._requirements.bans or self._held):
            raise NoPlan("It says what not to do, but not what to do.")
        if not self._requirements.subgoals:
            raise NoPlan("It asks for nothing that is in this domain's words. Say it as a command.")
        self._account_for_remarks()
        for name, is_untouched in self._held.items():
            self._requirements.hold(name, is_untouched)

    def _put_in_order(self, subgoals: dict[int, list[Subgoal]]) -> None:
        ordered, stage, follows = self._requirements.subgoals, 0, False
        for number, clause in enumerate(self._ordered):
            follows |= clause.follows
            is_imperative = not clause.is_wish and not clause.text.startswith(MARK)
            is_imperative &= not is_function_word(clause.text.partition(" ")[0])
            for subgoal in subgoals.get(clause.start, ()):
                stage, follows = stage + (follows and bool(ordered)), self._is_in_order
                ordered.append(
                    subgoal._replace(stage=stage, command=number if is_imperative else None)
                )

    def _has_outside_subject(self, clause: Clause) -> bool:
        subject = re.match(rf"{DETERMINER} ([a-z]+) [a-z]+|(people) ", clause.text)
        return bool(subject and not roots(subject[1] or "") & self._vocabulary.frame_roots)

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

    def _is_heading(self, clause: Clause, following: Sequence[Clause]) -> bool:
        """Whether a clause only sums up those after it, as in "Build a tower: A on B"."""
        mentions = self._named(clause.text)
        later = {name for each in following for m in self._named(each.text) for name in m.members}
        if not later or any(mention.is_named for mention in mentions):
            return False
        if ":" not in clause.closing and not following[0].opens_with("(?:so|such) that"):
            return False
        # In "minibars: refill 12", the title is what the next clause is about.
        if all(roots(word) & self._vocabulary.frame_roots for word in clause.text.split()):
            return False
        return not self._phrases.matches(self._discourse.phrase(clause.text, True))

    def _remark(self, clause: Clause) -> None:
        if self._named(clause.text):
            if (truth := self._phrases.truth(clause.text)) is False:
                shown = self._discourse.shown(clause.text)
                raise NoPlan(f"It says {shown}, which is not so in the first state.")
            self._discourse.note(clause.text)
            self._remarks += [clause] * (truth is None)

    def _account_for_remarks(self) -> None:
        """An object that no subgoal is about must be unusable, or part of a reason."""
        asked = self._requirements.objects()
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

    def _wanted(self, clause: Clause, following: Sequence[Clause]) -> list[Subgoal]:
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
        text = re.sub(rf"^us(?:e|ing) ({THING}) to (.+)", r"\2 using \1", text)
        if clause.mood is Mood.STATEMENT and (negation := re.search(r"n't\b| not\b", text)):
            phrase = discourse.phrase(text.replace(negation[0], "", 1), False)
            return self._requirements.forbid(self._phrases.read(phrase), is_state=True)
        is_result = re.match(rf"{THING}|(?:get|have|make|leav\w+|keep\w*) \S+ \w+$", text)
        is_imperative = clause.mood is Mood.COMMAND and not (clause.is_wish or is_result)
        return self._moves(text, following) or self._asked(text, is_imperative, following)

    def _moves(self, text: str, following: Sequence[Clause]) -> list[Subgoal]:
        shorter, is_back = _BACK.subn("", text)
        phrase = self._discourse.phrase(shorter, True, following)
        subgoals = self._phrases.moves(phrase, bool(is_back))
        self._discourse.earlier += [phrase.arguments] * bool(subgoals)
        return subgoals

    def _asked(self, text: str, is_imperative: bool, following: Sequence[Clause]) -> list[Subgoal]:
        vocabulary, requirements = self._vocabulary, self._requirements
        subgoals = self._phrases.read(
            self._discourse.phrase(text, is_imperative, following), following
        )
        if verb := re.search(r"\b(?:(leav|left\b)|keep|kept|stay|remain)", text):
            met = [
                subgoal
                for subgoal in subgoals
                if len(subgoal.disjuncts) == 1 and is_met(vocabulary, subgoal)
            ]
            if met != subgoals and not vocabulary.knows_first_state:
                shown = self._discourse.shown(text)
                raise NoPlan(f"Without a world model it is unknown whether {shown} needs a change.")
            kept = requirements.soft_invariants if verb[1] else requirements.invariants
            kept += (literal for subgoal in met for literal in subgoal.disjuncts[0])
        return [
            subgoal
            if is_imperative or not subgoal.disjuncts
            else subgoal._replace(needs_action=False)
            for subgoal in subgoals
        ]

    def _hold(self, text: str, is_untouched: bool) -> None:
        if not (arguments := self._discourse.phrase(text, True).arguments):
            raise NoPlan(f"It is unclear what {text!r} means. Name the object.")
        self._discourse.earlier.append(arguments)
        # A short plan leaves "everything else" alone anyway.
        if not (mention := arguments[0].mention).is_loose:
            self._held |= dict.fromkeys(mention.meant, is_untouched)

    def _prohibit(self, clause: Clause, following: Sequence[Clause]) -> list[Subgoal]:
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
            subgoals = self._phrases.read(phrase, rest, is_ban=True)
            undone += self._requirements.forbid(subgoals, is_state, is_final)
            if subgoals:
                continue
            # What no action resembles cannot happen. Its objects are avoided, if a plan can do so.
            is_action = clause.opens_with("without") and re.search(r"ing\b", text)
            if (
                is_final
                or is_action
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
                subgoals = self._phrases.read(other, is_ban=True)
            if subgoals:
                self._requirements.forbid(
                    [subgoal for subgoal in subgoals if not is_met(self._vocabulary, subgoal)]
                )
                return
        self._hold(things, is_untouched=verb not in ("mov", "shift"))
