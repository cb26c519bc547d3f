"""Choose among the readings of a clause whose words are not the domain's, or decline."""

from collections.abc import Sequence
from typing import NamedTuple

from rlsys.lm.model import MenuQuery, Shot
from rlsys.lm.words import are_alike, is_function_word, is_light
from rlsys.planning.deciding import decide
from rlsys.planning.goal import NoPlan
from rlsys.planning.models import LazyModels
from rlsys.planning.reading.aims import aim_of, is_met
from rlsys.planning.reading.candidates import DESTINATIONS, Candidate, Phrase, first_rows, fit
from rlsys.planning.reading.sentences import in_words
from rlsys.planning.reading.vocabulary import Aim, Frame, Vocabulary
from rlsys.planning.wording import direction_of

#: The readings that are most similar to the clause are checked, of so many at most.
_CHECKED, _OF_A_FRAME, _MOST_READINGS = 5, 2, 200
#: A reading's support is the geometric mean of how surely it and the clause entail each other.
_LEAST_SUPPORT, _LEAST_FOR_BAN = 0.3, 0.1
#: The choice is unclear if a reading of another meaning has this share of the best one's support.
_RIVAL = 0.6
_SURE, _CERTAIN = 0.9, 0.97
_PREFACE = "A robot turns each request into the steps or the facts that it asks for."


class Option(NamedTuple):
    candidate: Candidate
    aim: Aim
    #: The clause, and the reading, as plain sentences.
    clause: str
    reading: str

    @property
    def meaning(self) -> frozenset:
        return frozenset(self.aim.ways or self.aim.actions)


class Chooser:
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
        frames = [option.candidate.frame for option in options]
        options = [o for at, o in enumerate(options) if frames[:at].count(frames[at]) < _OF_A_FRAME]
        options, support = options[:_CHECKED], {}
        agreements = self._models.entailment.agreement([option[2:] for option in options])
        for option, (forward, mutual) in zip(options, agreements, strict=True):
            is_enough = forward > _SURE and _adds_only_manner(phrase, option.candidate, is_ban)
            # What no action needs cannot follow from a verb as a mere step on the way.
            is_bare = len(phrase.content) == 1 and not any(a.preposition for a in phrase.arguments)
            is_enough |= (
                forward > _CERTAIN and is_bare and not self._vocabulary.is_a_means(option.aim)
            )
            support[option] = forward if is_enough else mutual
        if is_ban:
            return [option.candidate for option in support if support[option] > _LEAST_FOR_BAN]
        passed = [option for option in support if support[option] > _LEAST_SUPPORT]
        # Nobody asks for what is so already, if they may mean something else.
        passed = [option for option in passed if not is_met(self._vocabulary, option.aim)] or passed
        # To centrifuge is to put into the centrifuge, and more.
        passed = [
            option
            for option in passed
            if not any(
                support[other] > _RIVAL * support[option]
                and self._vocabulary.leads_to(option.aim, other.aim)
                and not self._vocabulary.leads_to(other.aim, option.aim)
                for other in passed
            )
        ]
        if not passed:
            nearest = " or ".join(repr(option.aim.phrase) for option in options[:2])
            raise NoPlan(
                f"No action or fact of this domain means {options[0].clause!r}. "
                f"The nearest is {nearest}."
            )
        best = max(passed, key=support.__getitem__)
        for rival in passed:
            if rival.meaning != best.meaning and support[rival] > _RIVAL * support[best]:
                raise NoPlan(
                    f"It is unclear whether {best.clause!r} means {best.aim.phrase!r} or "
                    f"{rival.aim.phrase!r}. Say which."
                )
        return [best.candidate]

    def _ask(self, options: Sequence[Option]) -> list[Candidate]:
        menu = {option.aim.phrase: option for option in options}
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
        if phrase.arguments and any(each.frame.is_action and each.places[0] == 0 for each in kept):
            kept = [
                each
                for each in kept
                if not (each.frame.is_action and each.places[0] and len(each.places) == 1)
            ]
        options: dict[str, Option] = {}
        for variant in (variant for each in kept for variant in self._completed(phrase, each)):
            rows = first_rows(phrase, variant)
            aim = aim_of(vocabulary, [variant._replace(rows=(*rows,))])
            variants = [(variant, aim)]
            if not variant.frame.is_action and variant.frame.arity < 2 and is_met(vocabulary, aim):
                denial = variant._replace(value=False)
                variants.append((denial, aim_of(vocabulary, [denial._replace(rows=(*rows,))])))
            for variant, aim in variants:
                option = Option(variant, aim, *in_words(phrase, variant))
                options.setdefault(option.reading, option)
        # The domain's own verb means its own action, even for an object that it cannot take.
        verbs = [word for word in phrase.content if not is_light(word)]
        if len(verbs) == 1 and any(
            f.is_action and are_alike(verbs[0], f.words[0]) for f in vocabulary.frames
        ):
            options = {
                text: o
                for text, o in options.items()
                if any(are_alike(verbs[0], w) for w in text.split())
            }
        # Of a fact and the action that makes it, an imperative is compared with the action.
        worded = {
            o.meaning
            for o in options.values()
            if o.candidate.frame.is_action and not o.candidate.filled
        }
        return [
            option
            for option in options.values()
            if not phrase.is_imperative
            or option.candidate.frame.is_action
            or option.candidate.frame.arity > 1
            or option.meaning not in worded
        ][:_MOST_READINGS]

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
        aim = aim_of(self._vocabulary, [candidate._replace(rows=(*rows,))])
        facts = [literal.fact for way in aim.ways for literal in way] or aim.actions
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


def _adds_only_manner(phrase: Phrase, candidate: Candidate, is_ban: bool) -> bool:
    """Whether it is enough that the clause entails the reading.

    It is for "spin down" as `spin`, and for "rush A to B" as A's being at B. A prohibition may also
    be read more widely than it is worded.
    """
    frame, content = candidate.frame, phrase.content
    if frame.is_placing and len(candidate.bound) == 2 and len(content) == 1:
        return phrase.is_imperative and phrase.arguments[-1].preposition == "to"
    has_words = all(any(are_alike(own, word) for word in phrase.words) for own in frame.words)
    own = [word for word in frame.words if not is_function_word(word)]
    return has_words and candidate.filled is None and (is_ban or len(own) == len(content) > 0)
