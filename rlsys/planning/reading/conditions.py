"""Evaluate a request's conditions in the first state. One that cannot be is never dropped."""

import re
from collections.abc import Callable, Sequence

from rlsys.lm.clauses import Clause, Mood
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.discourse import Discourse


def applying(
    clauses: Sequence[Clause],
    discourse: Discourse,
    truth: Callable[[str], bool | None],
    is_command: Callable[[Clause], bool],
) -> list[Clause]:
    """Return the clauses that apply, without the conditions."""
    sentences: list[list[Clause]] = []
    for clause in clauses:
        if not sentences or (re.search(r"[.!?\n;]", clause.opening) and not clause.is_alternative):
            sentences.append([])
        sentences[-1].append(clause)
    kept: list[Clause] = []
    for sentence, following in zip(sentences, [*sentences[1:], []], strict=False):
        conditions = [clause for clause in sentence if clause.mood is Mood.CONDITION]
        cut = next((at for at, each in enumerate(sentence) if each.is_alternative), len(sentence))
        if not conditions and cut == len(sentence):
            kept += sentence
            continue
        condition = (conditions or sentence[cut:])[0]
        then = [clause for clause in sentence[:cut] if clause is not condition]
        is_clear = (
            len(conditions) == 1
            # An earlier command may decide the condition, and a statement may be a part of it.
            and not any(map(is_command, kept))
            and all(clause.mood is not Mood.STATEMENT for clause in then)
            and (condition is sentence[0] or (len(then) == 1 and condition is sentence[1]))
        )
        if condition is not sentence[0]:
            discourse.note(sentence[0].text)
        holds, shown = (
            truth(condition.text) if is_clear and then else None,
            discourse.shown(condition.text),
        )
        applies = holds != condition.opens_with("unless")
        # "When" may mean later, and a sentence that starts with "then" may depend on it too.
        may_yet = condition.opens_with("when|whenever|as soon as") or any(
            c.follows for c in following
        )
        if holds is None or (may_yet and not applies):
            raise NoPlan(
                f"It depends on whether {shown}, which the planner cannot tell from the first "
                "state. Ask without the condition."
            )
        kept += then if applies else sentence[cut:]
        if not (kept or following):
            raise NoPlan(
                f"It is {'' if holds else 'not '}so that {shown}, so there is nothing to do."
            )
    return kept
