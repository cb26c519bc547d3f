"""Choose among a model's readings of a clause, or decline. The constants come from tuning tasks."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from rlsys.lm.embeddings import CachingEncoder
from rlsys.lm.entailment import EntailmentModel
from rlsys.lm.model import Choice, written
from rlsys.lm.words import is_function_word, is_light
from rlsys.planning.domain import Plan
from rlsys.planning.goal import NoPlan
from rlsys.planning.wording import DETERMINER, is_taking, split, with_articles

# A reading's probability is multiplied by e for each sixth of cosine similarity to the clause.
_LIKENESS = 6.0
# A reading needs this probability, or less as it is more like the clause than `_LIKE`. A hint
# leaves the model more to choose from.
_LEAST_PROBABILITY, _LEAST_FOR_HINT, _LIKE = 0.04, 0.02, 0.65
# Where many readings are right, each has little of it.
_LEAST_IF_OPEN = 0.0002
# An archive has so few goals that even a guess has much of it.
_LEAST_OF_FEW = 0.15
# The model is unsure if a reading that conflicts with the best has this share of its weight.
_RIVAL = 0.5
# A thing is lacking if the model was this many times likelier to name it than what it did name.
_STRAY_ODDS = 5.0
# A reading and the clause say the same if they entail each other this surely.
_SAME = 0.6
# They are unrelated if neither follows from the other with this probability.
_UNRELATED = 0.1
# Deeds that serve alike whatever their thing: a hungry person takes the apple or the bread.
_ANY_WILL_DO = {"eat", "drink", "read", "sit", "lie"}


def decide(
    text: str,
    choices: Sequence[Choice],
    encoder: CachingEncoder,
    is_hint: bool = False,
    is_open_ended: bool = False,
    has_routes: bool = False,
    checker: Callable[[], EntailmentModel] | None = None,
) -> Plan:
    """Return the best reading, or raise NoPlan.

    Args:
        is_hint: Whether the clause only states something, such as "it is dark".
        is_open_ended: Whether the domain's own examples give a task several goals.
        checker: Settles a doubt, and refuses a reading that has nothing to do with the clause.
    """
    probabilities: Counter[Plan] = Counter()
    for choice in (choice for choice in choices if choice.phrases):
        probabilities.update({choice.phrases: choice.probability})
    meaning, *rows = encoder.encode([text, *(", ".join(steps) for steps in probabilities)])
    like = {steps: float(row @ meaning) for steps, row in zip(probabilities, rows, strict=True)}
    weights = {steps: p * math.exp(_LIKENESS * like[steps]) for steps, p in probabilities.items()}
    ranked = sorted(weights, key=lambda steps: -weights[steps])
    best = ranked[0] if ranked else ()

    own = next((choice for choice in choices if choice.phrases == best), Choice((), 0))
    is_noun = re.search(rf"\b{DETERMINER} (\w+ )?{re.escape(own.stray)}\b", text)
    if own.stray and (not best or (is_noun and own.stray_odds > _STRAY_ODDS)):
        raise NoPlan(f"It needs {own.stray!r}, which this domain lacks.")
    shown = " or ".join(repr(written(steps)) for steps in ranked[:3])
    support = sum(
        probabilities[steps] for steps in ranked if {*best} <= {*steps} or _alike(best, steps)
    )
    least = _LEAST_FOR_HINT if is_hint else _LEAST_PROBABILITY
    least = _LEAST_OF_FEW if has_routes else _LEAST_IF_OPEN if is_open_ended else least
    is_unlikely = support < least * math.exp(-_LIKENESS * max(like.get(best, 0) - _LIKE, 0))
    rivals = [s for s in ranked if not ({*s} <= {*best} or {*best} <= {*s} or _alike(best, s))]
    is_unclear = bool(rivals) and not is_open_ended and weights[rivals[0]] > _RIVAL * weights[best]
    if checker and ranked and (is_unlikely or is_unclear):
        doubted = [best, *rivals[:1]]
        agreements = checker().agreement(
            [(text, " and ".join(map(with_articles, s))) for s in doubted]
        )
        same = [s for s, each in zip(doubted, agreements, strict=True) if each.mutual > _SAME]
        if len(same) == 1:
            return same[0]
    if is_unlikely:
        raise NoPlan(
            f"No step of this domain does {text!r}."
            + (f" The nearest would be {shown}." if ranked else "")
        )
    if is_unclear:
        raise NoPlan(f"It is unclear whether {text!r} means {shown}. Say which.")
    verb = text.split(", ")[-1].split()[0]
    is_known = is_light(verb) or is_function_word(verb) or verb in " ".join(best).split()
    if checker and (has_routes or not is_known):
        # The model will take the nearest step for a verb that the domain lacks, such as "peel",
        # and among an archive's few goals for any thing that it lacks.
        pair = text, " and ".join(map(with_articles, best))
        if all(checker().judge([each])[0].entailment < _UNRELATED for each in (pair, pair[::-1])):
            raise NoPlan(f"No step of this domain does {text!r}. The nearest would be {shown}.")
    return best


def _alike(best: Plan, other: Plan) -> bool:
    """Whether another reading only fetches the best one's thing, or would serve as well."""
    verbs = {steps[-1].split()[0] for steps in (best, other)}
    fetches = all(is_taking(step) and split(step)[1][0] in " ".join(best) for step in other)
    return fetches or (len(verbs) == 1 and verbs <= _ANY_WILL_DO)
