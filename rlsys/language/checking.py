"""Is an event wanted, unwanted or not mentioned? An entailment model answers for each."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from rlsys.envs.event_names import DIRECTION, is_approach, lacks_its_side, opposite, same_way
from rlsys.language.few_shot import BACK
from rlsys.language.mentions import Lexicon, Mention
from rlsys.language.steps import InstructionStep
from rlsys.lm.clauses import Mood
from rlsys.lm.entailment import EntailmentModel, Verdict
from rlsys.lm.pretrained import SentenceEncoder
from rlsys.lm.words import DETERMINER

_LIKELY, _SURE = 0.5, 0.9
#: How many of the most similar events a rewording is tried as, and how many events "all" can be.
_TRIED, _MOST_AT_ONCE = 10, 24
#: Cosine similarities under which two texts are unrelated, and over which they have one topic.
_RELATED, _SIMILAR = 0.2, 0.3
_QUANTIFIER = re.compile(r"\b(?:both|all|every|each|any|either)\b(?! the way)")
#: The model can lose sight of "unlock the door" in "use the key to unlock the door".
_PURPOSE = re.compile(rf"\w \w+ to (?!{DETERMINER}\b)(\w+ .+)")


class Finding(NamedTuple):
    phrase: str
    #: True if it is wanted, False if it is unwanted, and None if the model cannot tell.
    wanted: bool | None
    confidence: float
    #: Whether it is one of several that a clause names together, as in "open all the doors".
    one_of_all: bool = False


class Checker:
    """The model often denies "you should not X" for an X that the text never speaks of, but very
    seldom for one that it warns of. So that decides between wanted and unwanted, and the text's
    words or its entailing "you should X" decide whether X is spoken of.
    """

    def __init__(
        self,
        phrases: Sequence[str],
        model: Callable[[], EntailmentModel],
        encoder: Callable[[], SentenceEncoder],
    ) -> None:
        self._phrases, self._model = list(phrases), model
        self._meaning: Callable[[str], np.ndarray] = cache(lambda text: encoder().encode([text])[0])
        self.lexicon = Lexicon([phrase for phrase in phrases if phrase != BACK])
        # One pair at a time, since the rounding of a batch would depend on its other pairs.
        self._judge: Callable[[str, str], Verdict] = cache(lambda *p: self._model().judge([p])[0])

    def find(self, step: InstructionStep, earlier: Collection[str]) -> list[Finding]:
        """Return the events that a step speaks of, in its order.

        Args:
            earlier: The events of the steps before, which a rewording is less likely to mean.
        """
        mentions, rest = self.lexicon.mentions(step.core)
        findings = []
        for mention in mentions:
            if len(mention.phrases) > 1:
                findings += self._among(step, mention.phrases, earlier)
            else:
                findings += self._named(step, mention, len(mentions) == 1)
        decided = [finding.phrase for finding in findings if finding.wanted is not None]
        if not decided:
            phrases = self._by_likeness(step.core, self._phrases)[:_TRIED]
            findings += self._reworded(step, phrases, earlier)
        elif " " in rest:  # The other words may speak of one more event.
            nearest = self._by_likeness(rest, self._phrases)[0]
            if nearest not in decided and self._like(rest, nearest) > _RELATED:
                findings += self._reworded(step, [nearest], earlier)
        return list({finding.phrase: finding for finding in findings}.values())

    def confirm(self, step: InstructionStep, proposed: Sequence[str]) -> list[Finding]:
        """Judge a language model's events, and those that it left out though they are named."""
        findings = []
        for phrase in proposed:
            finding, other = self.check(step, phrase), opposite(phrase, self._phrases)
            is_guess = step.mood is Mood.STATEMENT or (other and other not in proposed)
            if finding.wanted and is_guess and self._asks(step, phrase) < _LIKELY:
                if other and self._asks(step, other) > _LIKELY:
                    finding = self.check(step, other)
                elif step.mood is Mood.STATEMENT:
                    continue
            findings.append(finding)
        for mention in self.lexicon.mentions(step.core)[0]:
            if mention.is_whole and mention.phrases[0] not in (f.phrase for f in findings):
                findings += [f for f in self._named(step, mention, False) if f.wanted is not None]

        def place(finding: Finding) -> int:
            way = re.search(rf"\b(?:{DIRECTION})$", finding.phrase)
            return step.core.find(way[0]) if way else len(step.core)

        return sorted(findings, key=place)

    def check(self, step: InstructionStep, phrase: str, is_named: bool = False) -> Finding:
        """Judge an event that a step seems to speak of.

        Args:
            is_named: Whether the step has all the words of the event's name.
        """
        no, yes = self._against(step.text, phrase)
        denied, granted = self._against(step.context or step.text, phrase)
        if step.mood is Mood.PROHIBITION:
            if granted > _LIKELY and (yes > _LIKELY or not is_named):  # "Don't be afraid to".
                return Finding(phrase, True if is_named else None, granted)
            no = max(no, is_named * (1 - yes))
            no = no if no > _LIKELY else self._for(step.text, phrase).contradiction
            return Finding(phrase, False if no > _LIKELY else None, no)
        if step.context and max(denied, granted) < _SURE:
            bad = self._judge(step.context, f"it is bad to {_as_verb(phrase)}").entailment
            denied = max(denied, bad)
        if step.mood is Mood.COMMAND:
            if no > _LIKELY or denied > _SURE:
                return Finding(phrase, False, max(no, denied))
            yes = max(yes, granted)
            yes = yes if yes > _LIKELY else self._for(step.text, phrase).entailment
            if yes < _LIKELY and (purpose := _PURPOSE.search(step.text)):
                yes = self._against(purpose[1], phrase).contradiction
            yes *= denied < _LIKELY
            return Finding(phrase, yes > _LIKELY or None, yes)
        # "Brake before you crash" seems to take the crash for granted.
        is_feared = self._is_bad(phrase) and bool(step.link or self._asks(step, phrase) < _SURE)
        # A statement is often only a part of a judgement, as "hitting walls" is.
        if granted > max(denied, _LIKELY):
            return Finding(phrase, (max(no, denied) < _LIKELY and not is_feared) or None, granted)
        no = max(no, denied)
        if is_named and step.link and not is_feared and no < 1 - _SURE:
            return Finding(phrase, True, 1 - no)
        return Finding(phrase, False if no > _LIKELY else None, no)

    def _named(self, step: InstructionStep, mention: Mention, is_only: bool) -> list[Finding]:
        finding = self.check(step, phrase := mention.phrases[0], mention.is_whole)
        # "The key" is the yellow key if there is no other, though "the green key" is not.
        short = re.sub(r"\b(the|an?) \w+ (\w+)$", r"\1 \2", phrase)
        is_bare = re.search(rf"\b{DETERMINER} {short.split()[-1]}\b", step.core)
        if finding.wanted is None and short != phrase and is_bare:
            return [self.check(step, short)._replace(phrase=phrase)]
        is_undone = finding.wanted is None and mention.lacks_verb and step.mood is Mood.COMMAND
        if is_undone and (no := self._for(step.text, phrase).contradiction) > _SURE:
            return [Finding(phrase, False, no)]
        # One word may be there for another reason, as "down" is in "put the key down".
        is_way = re.search(rf"\b(?:{DIRECTION})$", phrase)
        is_slight = finding.wanted and not is_only and (is_way or not mention.is_whole)
        if is_slight and self._asks(step, phrase) < (_SURE if is_way else _LIKELY):
            return []
        return [finding]

    def _among(
        self, step: InstructionStep, phrases: Sequence[str], earlier: Collection[str]
    ) -> list[Finding]:
        """Judge events that a step's words fit equally."""
        ranked = self._by_likeness(step.core, phrases)
        if step.mood is Mood.PROHIBITION or _QUANTIFIER.search(step.core):
            findings = [self.check(step, p) for p in phrases if p in ranked[:_MOST_AT_ONCE]]
            if step.mood is Mood.COMMAND and all(f.wanted is None for f in findings):
                doubts = {p: self._for(step.text, p).contradiction for p, *_ in findings}
                findings = [Finding(p, no < _LIKELY or None, 1 - no) for p, no in doubts.items()]
            return [finding._replace(one_of_all=True) for finding in findings]
        findings = [self.check(step, phrase) for phrase in ranked[: _TRIED // 2]]
        wanted = [finding for finding in findings if finding.wanted]
        if found := self._clearest(step, wanted, earlier):
            return found
        if len(wanted) == 1 and step.mood is Mood.STATEMENT:
            return wanted
        unwanted = [f._replace(one_of_all=True) for f in findings if f.wanted is False]
        return unwanted or [findings[0]._replace(wanted=None)]

    def _reworded(
        self, step: InstructionStep, phrases: Sequence[str], earlier: Collection[str]
    ) -> list[Finding]:
        """Return the event that a step speaks of in other words, if there is one."""
        phrases = [p for p in phrases if p != BACK or self._like(step.core, p) > _SIMILAR]
        phrases = [phrase for phrase in phrases if not lacks_its_side(phrase, step.core)]
        text = step.core if step.mood is Mood.PROHIBITION else step.text
        verdicts = self._model().judge((text, f"you should {_as_verb(p)}") for p in phrases)
        meant = [p for p, (yes, _) in zip(phrases, verdicts, strict=True) if yes > _LIKELY]
        if step.mood is not Mood.PROHIBITION:
            meant += [p for p in phrases[:1] if p not in meant and self._asks(step, p) > _LIKELY]
            good = [p for p in meant if not self._is_bad(p)]
            asked = [finding for p in good if (finding := self.check(step, p)).wanted]
            if found := self._clearest(step, asked, earlier):
                return found
            meant = []
        near = (phrase for phrase in phrases if self._like(step.core, phrase) > _RELATED)
        # A command's own words must warn, or "go on" would forbid what its neighbour does.
        text = step.text if step.mood is Mood.COMMAND else step.context or step.text
        warned = (phrase for phrase in near if self._against(text, phrase).entailment > _LIKELY)
        checked = (self.check(step, phrase) for phrase in chain(meant, warned))
        return list(islice((finding for finding in checked if finding.wanted is False), 1))

    def _clearest(
        self, step: InstructionStep, findings: Sequence[Finding], earlier: Collection[str]
    ) -> list[Finding]:
        """Return the one that a step most clearly asks for, if it asks for any."""

        def merit(finding: Finding) -> tuple[bool, bool, float]:
            phrase = finding.phrase
            support = self._asks(step, phrase) + self._like(step.core, phrase)
            return phrase not in earlier, not is_approach(phrase), support

        return sorted((f for f in findings if self._asks(step, f.phrase) > _LIKELY), key=merit)[-1:]

    def _asks(self, step: InstructionStep, phrase: str) -> float:
        """How surely a step asks for an event. A statement's context may say what "red" is."""
        own = self._for(step.text, phrase).entailment
        if own < _LIKELY and step.mood is Mood.COMMAND and (purpose := _PURPOSE.search(step.text)):
            return self._against(purpose[1], phrase).contradiction * (
                phrase in self._in(purpose[1])
            )
        if own > _LIKELY or step.mood is Mood.COMMAND or self._like(step.core, phrase) < _SIMILAR:
            return own
        return self._for(step.context or step.text, phrase).entailment

    def _is_bad(self, phrase: str) -> bool:
        """Whether an event is a mishap in itself. No rewording or condition asks for one."""
        return self._judge(f"you {_as_verb(phrase)}", "something bad happens").entailment > _LIKELY

    def _in(self, text: str) -> list[str]:
        return [phrase for mention in self.lexicon.mentions(text)[0] for phrase in mention.phrases]

    def _for(self, text: str, phrase: str) -> Verdict:
        return self._judge(_in_terms_of(phrase, text), f"you should {_as_verb(phrase)}")

    def _against(self, text: str, phrase: str) -> Verdict:
        return self._judge(_in_terms_of(phrase, text), f"you should not {_as_verb(phrase)}")

    def _by_likeness(self, text: str, phrases: Sequence[str]) -> list[str]:
        return sorted(phrases, key=lambda p: -self._like(text, p)) if phrases[1:] else [*phrases]

    def _like(self, text: str, phrase: str) -> float:
        return float(self._meaning(phrase) @ self._meaning(text))


def _in_terms_of(phrase: str, text: str) -> str:
    """The model does not know that east is right."""
    own = {*phrase.split()}
    return re.sub(r"\w+", lambda word: min(same_way(word[0]) & own, default=word[0]), text)


def _as_verb(phrase: str) -> str:
    if phrase == BACK:
        return "go back the way you came"
    return f"go {phrase}" if re.match(rf"(?:{DIRECTION})\b", phrase) else phrase
