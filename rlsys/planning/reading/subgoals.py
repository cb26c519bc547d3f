"""Turn a clause's reading into subgoals: one for each object that it is about."""

from collections.abc import Sequence

from rlsys.pddl.syntax import Fact, Literal
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.candidates import Candidate, Phrase, first_rows, role_of
from rlsys.planning.reading.mentions import Scope, spoken
from rlsys.planning.reading.vocabulary import Subgoal, Vocabulary
from rlsys.planning.wording import filled


def subgoal_of(vocabulary: Vocabulary, readings: Sequence[Candidate]) -> Subgoal:
    """Return the subgoal that any row of these readings meets."""
    frame, value = readings[0].frame, readings[0].value
    named = {}
    for reading in readings:
        for row in reading.rows:
            named[reading.frame.name, *row] = [row[at] for at in reading.named]
    if steps := vocabulary.procedures.get(next(iter(named))):
        return step_subgoal(vocabulary, steps[-1])._replace(
            phrase=filled(frame.name, readings[0].rows[0])
        )
    if frame.is_action:
        return action_subgoal(vocabulary, named)
    literals = [Literal(fact, value) for fact in named]
    ways = tuple((literal,) for literal in literals) if value else (tuple(literals),)
    return Subgoal((" or " if value else ", ").join(map(_worded, literals)), ways)


def action_subgoal(vocabulary: Vocabulary, named: dict[Fact, list[str]]) -> Subgoal:
    """Args: `named` has each action with those of its objects that the request names."""
    ways = tuple(dict.fromkeys(vocabulary.outcome(action, named[action]) for action in named))
    steps = {vocabulary.steps.get(action) for action in named}
    (name, *_), objects = next(iter(named.items()))
    things = [thing if thing in objects else "something" for thing in next(iter(named))[1:]]
    phrase = filled(name, things) if " " in name else " ".join((name, *objects))
    phrase = (steps.pop() if len(steps) == 1 else None) or phrase.replace("-", " ")
    if not all(ways):
        return Subgoal(phrase, (), tuple(named), needs_action=True)
    # "Unload it" leaves the place open, and is not met by its having been somewhere all along.
    is_open = len(ways) > 1 and any(all(map(vocabulary.holds, way)) for way in ways)
    # Nor is what is so already undone, only to be done again for the sake of its side effects.
    is_simple = all(map(vocabulary.holds, ways[0])) or all(
        len(literal.fact) > 2 for literal in ways[0]
    )
    needs_action = is_open or (not is_simple and any(map(vocabulary.has_hidden_effects, named)))
    return Subgoal(phrase, ways, tuple(named), needs_action)


def _worded(literal: Literal) -> str:
    name, *objects = literal.fact
    return " ".join([*objects[:1], *["not"] * (not literal.value), name, *objects[1:]])


def is_met(vocabulary: Vocabulary, subgoal: Subgoal) -> bool:
    return any(all(map(vocabulary.holds, way)) for way in subgoal.disjuncts)


def subgoals_of(
    vocabulary: Vocabulary, phrase: Phrase, readings: Sequence[Candidate], is_ban: bool = False
) -> tuple[list[Subgoal], list[str]]:
    """Return the subgoals, and the objects of the clause that the reading does not fit."""
    first, arguments = readings[0], phrase.arguments
    bound = {
        number: arguments[number].mention
        for number, at in enumerate(first.places)
        if at is not None
    }
    means = []
    for number, argument in enumerate(arguments):
        role = "" if number in bound else role_of(vocabulary, phrase, first, number)
        if role == "means":
            means.append(frozenset(argument.mention.members))
        for other, mention in bound.items() if role == "members" else ():
            related = [
                m for m in mention.members if vocabulary.are_related(m, argument.mention.members)
            ]
            if related and not mention.is_named:
                if not vocabulary.knows_first_state:
                    raise NoPlan(
                        "Without a world model it is unknown which objects are where. Name each."
                    )
                bound[other] = mention._replace(members=(*related,))

    def having(readings: Sequence[Candidate], number: int, names: Sequence[str]) -> list[Candidate]:
        narrowed = (
            each._replace(rows=tuple(row for row in each.rows if row[at] in names))
            for each in readings
            if (at := each.places[number]) is not None
        )
        return [each for each in narrowed if each.rows]

    for number, mention in bound.items() if not vocabulary.knows_first_state else ():
        # "The cups" may include the mug, which the same actions take.
        likes = first.frame.columns[first.places[number] or 0].keys()
        is_part = mention.scope is Scope.ALL and not likes <= {*mention.members, *mention.excluded}
        if mention.is_loose or (is_part and not mention.is_named):
            raise NoPlan("Without a world model it is unknown which objects there are. Name each.")
    for number, mention in bound.items():
        fitting = [m for m in mention.members if having(readings, number, [m])]
        if mention.scope is Scope.ONE and len(fitting) > 1 and not is_ban:
            options = " or ".join(fitting[:4])
            raise NoPlan(f"It is unclear whether {mention.text!r} is {options}. Say which.")
        fitting = fitting[:1] if mention.scope is Scope.FIRST else fitting
        if mention.scope is not Scope.ALL or mention.is_loose:
            bound[number] = mention._replace(members=(*fitting,))
        if not (readings := having(readings, number, fitting)):
            raise NoPlan(f"Nothing here fits {' '.join(mention.said)!r} in that place.")

    each = [n for n, m in bound.items() if len(m.members) > 1 and (is_ban or m.scope is Scope.ALL)]
    groups, misfits = [list(readings)], []
    if each:
        members, partners = bound[each[0]].members, bound[each[-1]]
        groups = [having(readings, each[0], [member]) for member in members]
        if len(each) > 1 and partners.is_named and not is_ban:
            raise NoPlan("It is unclear which object goes with which. Name them in pairs.")
        misfits = [member for member, group in zip(members, groups, strict=True) if not group]
        # An action has no row for an object that never needs it.
        model = (
            next((m, subgoal_of(vocabulary, g)) for m, g in zip(members, groups, strict=True) if g)
            if any(groups)
            else None
        )
        misfits = [m for m in misfits if not (model and is_met(vocabulary, _for(*model, m)))]
    subgoals = []
    for group in filter(None, groups):
        if procedure := vocabulary.procedures.get(
            (group[0].frame.name, *first_rows(phrase, group[0])[0])
        ):
            subgoals += [step_subgoal(vocabulary, step) for step in procedure]
            continue
        subgoal = subgoal_of(vocabulary, group)._replace(means=tuple(means))
        if len(subgoal.disjuncts) > 1 and not (bound or means or is_ban):
            raise NoPlan(f"It is unclear which object {subgoal.phrase!r} is about. Name it.")
        if not (vocabulary.knows_first_state or first.value) and is_met(vocabulary, subgoal):
            raise NoPlan(
                f"Without a world model it is unknown whether {subgoal.phrase!r} is so already."
            )
        # In "the nuts should be on the hubs", each stays with the one that it has.
        kept = tuple(way for way in subgoal.disjuncts if all(map(vocabulary.holds, way)))
        subgoals.append(
            subgoal._replace(disjuncts=kept, needs_action=False)
            if len(each) > 1 and kept and not is_ban
            else subgoal
        )
    return subgoals, misfits


def _for(old: str, subgoal: Subgoal, new: str) -> Subgoal:
    """Return a subgoal's facts with one object in place of another."""
    ways = (
        tuple(Literal((f[0], *(new if o == old else o for o in f[1:])), value) for f, value in way)
        for way in subgoal.disjuncts
    )
    return Subgoal(subgoal.phrase, tuple(ways))


def step_subgoal(vocabulary: Vocabulary, step: str) -> Subgoal:
    actions = vocabulary.actions[step]
    named = [name for name in actions[0][1:] if all(name in action[1:] for action in actions)]
    return action_subgoal(vocabulary, dict.fromkeys(actions, named))._replace(needs_action=True)


def placed_as(vocabulary: Vocabulary, name: str, other: str) -> Subgoal:
    """Return the subgoal that an object be where another, or itself, is at first."""
    if not (facts := vocabulary.whereabouts(other)):
        raise NoPlan(f"The first state does not say where {spoken(other)} is.")
    way = tuple(Literal((fact[0], name, *fact[2:])) for fact in facts)
    return Subgoal(", ".join(map(_worded, way)), (way,))


def emptied(vocabulary: Vocabulary, place: str) -> list[Subgoal]:
    """Return the subgoals that nothing which is in or on a place at first be there any more."""
    facts = (fact for name in vocabulary.objects for fact in vocabulary.whereabouts(name))
    denials = [Literal(fact, False) for fact in facts if fact[2:] == (place,)]
    return [Subgoal(_worded(denial), ((denial,),)) for denial in denials]
