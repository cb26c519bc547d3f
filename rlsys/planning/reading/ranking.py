"""Choose among the readings of a clause whose words are not the domain's, or decline."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rlsys.lm.model import MenuQuery, Shot
from rlsys.lm.words import DETERMINER, are_alike, is_light, lemmas, roots
from rlsys.planning.goal import NoPlan
from rlsys.planning.models import LazyModels
from rlsys.planning.prompting.selection import decide
from rlsys.planning.reading.candidates import DESTINATIONS, Candidate, Phrase, first_rows, fit
from rlsys.planning.reading.subgoals import is_met, subgoal_of
from rlsys.planning.reading.verbalising import in_words
from rlsys.planning.reading.vocabulary import Frame, Subgoal, Vocabulary
from rlsys.planning.wording import direction_of, is_taking

#: The readings that are most similar to the clause are checked, of so many at most.
_CHECKED, _MOST_READINGS = 4, 200
#: A reading's support is the geometric mean of how surely it and the clause entail each other.
_LEAST_SUPPORT, _LEAST_FOR_BAN = 0.3, 0.1
#: The choice is unclear if a reading of another meaning has this share of the best one's support.
_RIVAL = 0.6
_SURE = 0.93
_PREFACE = "A robot turns each request into the steps or the facts that it asks for."


class Option(NamedTuple):
    candidate: Candidate
    subgoal: Subgoal
    #: The clause, and the reading, as plain sentences.
    clause: str
    reading: str

    @property
    def meaning(self) -> frozenset:
        return frozenset(self.subgoal.disjuncts or self.subgoal.actions)


class Ranker:
    def __init__(self, vocabulary: Vocabulary, models: LazyModels) -> None:
        self._vocabulary, self._models = vocabulary, models

    def choose(
        self, phrase: Phrase, candidates: Sequence[Candidate], is_ban: bool
    ) -> list[Candidate]:
        """Return the reading that is meant. For a prohibition, return all that may be."""
        if not (options := self._options(phrase, candidates)):
            return []
        if self._models.has_named_model:
            return self._ask(options)
        texts = [*dict.fromkeys(text for option in options for text in option[2:])]
        rows = dict(zip(texts, self._models.encoder.encode(texts), strict=True))
        options.sort(key=lambda option: -float(rows[option.clause] @ rows[option.reading]))
        options, support = options[:_CHECKED], {}
        agreements = self._models.entailment.agreement([option[2:] for option in options])
        for option, (forward, mutual) in zip(options, agreements, strict=True):
            is_enough = forward > _SURE and _loses_nothing(phrase, option)
            support[option] = forward if is_enough else mutual
        if is_ban:
            return [option.candidate for option in support if support[option] > _LEAST_FOR_BAN]
        passed = [
            o for o in support if support[o] > _LEAST_SUPPORT and not _is_mere_means(phrase, o)
        ]
        # Nobody asks for what is so already, if they may mean something else.
        passed = [
            option for option in passed if not is_met(self._vocabulary, option.subgoal)
        ] or passed
        # To centrifuge is to put into the centrifuge, and more.
        passed = [
            option
            for option in passed
            if not any(
                support[other] > _RIVAL * support[option]
                and self._vocabulary.leads_to(option.subgoal, other.subgoal)
                and not self._vocabulary.leads_to(other.subgoal, option.subgoal)
                for other in passed
            )
        ]
        if not passed:
            nearest = " or ".join(repr(option.subgoal.phrase) for option in options[:2])
            raise NoPlan(
                f"No action or fact of this domain means {options[0].clause!r}. "
                f"The nearest is {nearest}."
            )
        best = max(passed, key=support.__getitem__)
        for rival in passed:
            if rival.meaning != best.meaning and support[rival] > _RIVAL * support[best]:
                raise NoPlan(
                    f"It is unclear whether {best.clause!r} means {best.subgoal.phrase!r} or "
                    f"{rival.subgoal.phrase!r}. Say which."
                )
        return [best.candidate]

    def _ask(self, options: Sequence[Option]) -> list[Candidate]:
        menu = {option.subgoal.phrase: option for option in options}
        shots = [Shot(option.reading.capitalize(), [name]) for name, option in menu.items()]
        text = options[0].clause
        query = MenuQuery(_PREFACE, shots[:_CHECKED], (), text.capitalize(), sorted(menu))
        # A server that ignores the schema may name a step that is about other objects.
        choices = [
            c for c in self._models.model.choose(query) if c.stray not in self._vocabulary.actions
        ]
        names = decide(text, choices, self._models.encoder)
        return [menu[name].candidate for name in names]

    def _options(self, phrase: Phrase, candidates: Sequence[Candidate]) -> list[Option]:
        """Return the readings that suit the arguments best, of each frame."""
        vocabulary, best = self._vocabulary, dict[Frame, tuple]()
        for each in candidates:
            best[each.frame] = max(best.get(each.frame, ()), (len(each.bound), fit(phrase, each)))
        kept = [
            each
            for each in candidates
            if best[each.frame] == (len(each.bound), fit(phrase, each))
            and vocabulary.can_change(each.frame)
            and "not" not in each.frame.words
            and self._keeps_to_places(phrase, each)
            # An example's task is too loose a wording to compare with.
            and (each.frame.name, *each.rows[0]) not in vocabulary.procedures
        ]
        # A place of origin is more likely the point than a way to say which object is meant.
        origins = [n for n, a in enumerate(phrase.arguments) if direction_of(a.preposition) < 0]
        kept = [each for each in kept if all(each.places[n] is not None for n in origins)] or kept
        # "Stop srv3" is about srv3 itself, if any action is, and not about what runs on it.
        is_direct = phrase.arguments and not phrase.arguments[0].preposition
        if is_direct and any(each.frame.is_action and each.places[0] == 0 for each in kept):
            kept = [
                each
                for each in kept
                if not (each.frame.is_action and each.places[0] and len(each.places) == 1)
            ]
        options: dict[str, Option] = {}
        for variant in (variant for each in kept for variant in self._completed(phrase, each)):
            rows = first_rows(phrase, variant)
            subgoal = subgoal_of(vocabulary, [variant._replace(rows=(*rows,))])
            variants = [(variant, subgoal)]
            if (
                not variant.frame.is_action
                and variant.frame.arity < 2
                and is_met(vocabulary, subgoal)
            ):
                denial = variant._replace(value=False)
                variants.append((denial, subgoal_of(vocabulary, [denial._replace(rows=(*rows,))])))
            for variant, subgoal in variants:
                option = Option(variant, subgoal, *in_words(phrase, variant))
                options.setdefault(option.reading, option)
        # The domain's own verb means its own action, even for an object that it cannot take.
        verbs = [word for word in phrase.content if not is_light(word)]
        is_main = len(verbs) == 1 or (phrase.is_imperative and verbs[:1] == [*phrase.words[:1]])
        if is_main and any(
            f.is_action and are_alike(verbs[0], f.words[0]) for f in vocabulary.frames
        ):
            options = {
                text: o
                for text, o in options.items()
                if any(are_alike(verbs[0], w) for w in text.split())
            }
        return [*options.values()][:_MOST_READINGS]

    def _keeps_to_places(self, phrase: Phrase, candidate: Candidate) -> bool:
        """A model overlooks prepositions: it takes "dust A into B" for "shift A into B"."""
        frame, named = candidate.frame, [m for a in phrase.arguments[:1] for m in a.mention.members]
        vocabulary = self._vocabulary
        if not frame.is_action and frame.arity > 1 and 0 not in candidate.bound:
            return False
        for (mention, preposition, _), at in zip(
            phrase.arguments[1:], candidate.places[1:], strict=True
        ):
            is_goal = at is not None and (not frame.is_action or frame.directions[at] > 0)
            if preposition not in DESTINATIONS or is_goal or mention.said[-1] in frame.words:
                continue
            # The place may be where the thing is, or the only one where the action can be taken.
            rows = frame.matching(dict.fromkeys(candidate.bound[:1], named))
            involved = map(vocabulary.involved, vocabulary.actions_in(frame, rows))
            is_fixed = not any(each.isdisjoint(mention.members) for each in involved)
            if direction_of(preposition) or not (
                is_fixed or any(vocabulary.are_related(m, named) for m in mention.members)
            ):
                return False
        return True

    def _completed(self, phrase: Phrase, candidate: Candidate) -> list[Candidate]:
        """Fill in what the clause may imply, as "throw it away" does the bin.

        Who or what does the deed is left open, for search to choose.
        """
        rows = first_rows(phrase, candidate)
        subgoal = subgoal_of(self._vocabulary, [candidate._replace(rows=(*rows,))])
        facts = [literal.fact for way in subgoal.disjuncts for literal in way] or subgoal.actions
        named = {rows[0][at] for at in candidate.bound}
        implied = {
            name for fact in facts if not named or named & {*fact[1:2]} for name in fact[1:]
        } - named
        frame = candidate.frame
        open_places = [
            at
            for at in range(frame.arity)
            if at < (frame.name.count("{}") if " " in frame.name else frame.arity)
            and at not in candidate.bound
            and frame.directions[at] >= 0
            and all(row[at] in implied for row in rows)
        ]
        if not open_places or (len(facts) > 1 and len(implied) < 2):
            return [candidate]
        at = open_places[-1]
        return [
            candidate._replace(
                rows=tuple(row for row in candidate.rows if row[at] == name), filled=at
            )
            for name in [*dict.fromkeys(row[at] for row in rows)][:_MOST_READINGS]
        ]


def _loses_nothing(phrase: Phrase, option: Option) -> bool:
    """Whether a clause that entails a reading asks for no more, whatever its other words.

    It must have a word of the reading or only say where a thing goes, and no unknown word may stand
    where an object would.
    """
    candidate, frame = option.candidate, option.candidate.frame
    content = [word for word in phrase.content if not is_light(word)]
    others = [word for word in content if not any(are_alike(word, own) for own in frame.words)]
    link = rf"\b(?:with|using|into|onto|to|in|on|from)(?: {DETERMINER})?(?: \w+)?"
    is_object = any(re.search(rf"{link} {re.escape(w)}\b", " ".join(phrase.words)) for w in others)
    if is_object or "and" in phrase.words or (frame.arity and 0 not in candidate.bound):
        return False
    if frame.is_placing:
        verbs = [word for word in others if "VERB" in lemmas(word)]
        is_sent = len(others) == 1 and phrase.arguments[-1].preposition == "to"
        return len(candidate.bound) == 2 and (is_sent or not (verbs or phrase.is_imperative))
    return candidate.filled is None and others != content


def _is_mere_means(phrase: Phrase, option: Option) -> bool:
    """Almost any verb entails picking its object up, so only a verb of taking is read as that."""
    verbs = (lemma for word in phrase.content for lemma in roots(word))
    is_meant = any(is_taking(f"{verb} it") or verb == "hold" for verb in verbs)
    return is_taking(option.subgoal.phrase) and " from " not in option.clause and not is_meant
