"""Read one phrase as subgoals: by the domain's own words, or else by a model."""

import re
from collections.abc import Sequence

from rlsys.lm.clauses import NEGATION, Clause
from rlsys.lm.words import NUMBERS, are_alike, is_function_word, is_light
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.candidates import Argument, Candidate, Phrase, candidates_of, first_rows
from rlsys.planning.reading.discourse import Discourse
from rlsys.planning.reading.matching import exact_matches
from rlsys.planning.reading.mentions import MARK, Scope, spoken
from rlsys.planning.reading.ranking import Ranker
from rlsys.planning.reading.requirements import Requirements
from rlsys.planning.reading.subgoals import emptied, is_met, placed_as, subgoal_of, subgoals_of
from rlsys.planning.reading.vocabulary import Subgoal

#: An entailment model overlooks these, and each changes what is asked.
_UNMODELLED = ("or", "only", "it", "them", "twice", "times", "order", "later", "earlier", "same")


class PhraseReader:
    def __init__(self, requirements: Requirements, discourse: Discourse, ranker: Ranker) -> None:
        self._requirements, self._discourse, self._ranker = requirements, discourse, ranker
        self._vocabulary = requirements.vocabulary

    def matches(self, phrase: Phrase) -> list[Candidate]:
        return exact_matches(self._vocabulary, phrase, [*candidates_of(self._vocabulary, phrase)])

    def truth(self, text: str) -> bool | None:
        """Return whether a statement is true at first, if it is in the domain's own words."""
        text, negations = re.subn(r"n't\b| not\b", "", text)
        try:
            phrase = self._discourse.phrase(
                re.sub(r" (?:already|still|currently|yet)\b", "", text), False
            )
            self._discourse.earlier.append(phrase.arguments)
            if not (self._vocabulary.knows_first_state and (readings := self.matches(phrase))):
                return None
            subgoals, misfits = subgoals_of(self._vocabulary, phrase, readings)
        except NoPlan:
            return None
        if (
            not subgoals
            or misfits
            or negations > (len(subgoals) == 1)
            or not all(subgoal.disjuncts for subgoal in subgoals)
        ):
            return None
        return all(is_met(self._vocabulary, subgoal) for subgoal in subgoals) != bool(negations)

    def read(
        self, phrase: Phrase, following: Sequence[Clause] = (), is_ban: bool = False
    ) -> list[Subgoal]:
        """Return a phrase's subgoals, or raise NoPlan. A prohibition may have none."""
        discourse, readings = self._discourse, self.matches(phrase)
        is_whole = readings and (phrase.arguments or not readings[0].frame.arity)
        if not is_whole or is_function_word(phrase.words[0]):
            implied = discourse.with_implied(phrase, following)
            fits = implied and any(candidates_of(self._vocabulary, implied))
            if implied and fits and (self.matches(implied) or not readings):
                phrase, readings = implied, self.matches(implied)
        if not is_ban:
            discourse.last_command = phrase
            readings *= len({self._meaning(phrase, reading) for reading in readings}) == 1
        subgoals, arguments = [], list(phrase.arguments)
        for group in [readings] if readings else [[each] for each in self._chosen(phrase, is_ban)]:
            found, misfits = subgoals_of(self._vocabulary, phrase, group, is_ban)
            if misfits and not is_ban:
                raise NoPlan(
                    f"No action of this domain does to {spoken(misfits[0])} what is asked for the "
                    "others. Ask for each apart."
                )
            if not is_ban:
                self._forbid_for_exceptions(phrase, group[0])
            subgoals += found
            arguments = _settled(phrase, group[0])
        discourse.earlier.append(arguments)
        return subgoals

    def moves(self, phrase: Phrase, is_back: bool) -> list[Subgoal]:
        """Read "put back", "empty", "swap" and "replace", which say where by the first state."""
        vocabulary, mentions = self._vocabulary, [argument.mention for argument in phrase.arguments]
        groups = [mention.meant for mention in mentions]
        is_open = any(each.scope is not Scope.ALL and len(each.meant) > 1 for each in mentions)
        verbs = [word for word in phrase.content if not is_light(word)]
        if not groups or is_open or len(verbs) > 1 or phrase.arguments[0].preposition:
            return []
        if not verbs:
            is_back = len(groups) == 1 and (is_back or phrase.words[0] == "return")
            return [placed_as(vocabulary, name, name) for name in groups[0] if is_back]
        if not vocabulary.knows_first_state or self.matches(phrase):
            return []
        if len(groups) == 1 and verbs[0] in ("empty", "clear"):
            return [subgoal for place in groups[0] for subgoal in emptied(vocabulary, place)]
        if is_swap := are_alike(verbs[0], "swap"):
            groups = groups if len(groups) > 1 else [groups[0][:1], groups[0][1:]]
        is_paired = len(groups) > 1 and len(groups[0]) == len(groups[1])
        is_there = all(
            vocabulary.are_related(name, places) for places in groups[2:] for name in groups[0]
        )
        if not ((is_swap or are_alike(verbs[0], "replace")) and is_paired and is_there):
            return []
        pairs = [*zip(groups[1], groups[0], strict=True)]
        return [placed_as(vocabulary, *pair) for pair in pairs + [p[::-1] for p in pairs] * is_swap]

    def _forbid_for_exceptions(self, phrase: Phrase, reading: Candidate) -> None:
        vocabulary = self._vocabulary
        for number, (mention, *_) in enumerate(phrase.arguments):
            if mention.excluded and reading.places[number] is not None:
                other = phrase.about(number, mention.excluded)
                if same := [c for c in candidates_of(vocabulary, other) if c[:2] == reading[:2]]:
                    same = [each._replace(value=reading.value) for each in same]
                    found, _ = subgoals_of(vocabulary, other, same, True)
                    self._requirements.forbid([s for s in found if not is_met(vocabulary, s)])

    def _meaning(self, phrase: Phrase, reading: Candidate) -> frozenset[str]:
        """Readings agree if they make the same predicates true, as ways to paint all do."""
        subgoal = subgoal_of(
            self._vocabulary, [reading._replace(rows=(*first_rows(phrase, reading),))]
        )
        predicates = [literal.fact[0] for way in subgoal.disjuncts for literal in way]
        return frozenset(predicates or reading.frame.words[:1])

    def _chosen(self, phrase: Phrase, is_ban: bool) -> list[Candidate]:
        names = iter(a.mention.text for a in phrase.arguments if a.at is not None)
        text = " ".join(next(names) if word == MARK else word for word in phrase.words)
        for word in () if is_ban else phrase.words:
            if re.search(r"[a-z]\d", word):
                raise NoPlan(f"This domain has no object {word!r}.")
            if word.isdigit() or word in (*NUMBERS, *_UNMODELLED) or NEGATION.search(word):
                raise NoPlan(f"The planner cannot account for {word!r} in {text!r}. Reword it.")
        # In "lights on here, off there", a model would guess at what the second part leaves out.
        if not (is_ban or phrase.content) and phrase.words[0] in phrase.particles:
            raise NoPlan(f"It is unclear what {text!r} is about. Give it a verb of its own.")
        readings = self._ranker.choose(phrase, [*candidates_of(self._vocabulary, phrase)], is_ban)
        if not (readings or is_ban):
            raise NoPlan(f"No action or fact of this domain relates the objects as {text!r} does.")
        return readings


def _settled(phrase: Phrase, reading: Candidate) -> list[Argument]:
    """Return the arguments, with each pronoun as the object that it was taken for."""
    row, arguments = first_rows(phrase, reading)[0], list(phrase.arguments)
    for number, at in enumerate(reading.places):
        if at is not None and arguments[number].mention.scope is Scope.FIRST:
            arguments[number] = phrase.about(number, (row[at],)).arguments[number]
    return arguments
