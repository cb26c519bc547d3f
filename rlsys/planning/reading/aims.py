"""Turn a clause's reading into aims: one for each object that it is about."""

from collections.abc import Sequence

from rlsys.pddl.syntax import Fact, Literal
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.candidates import Candidate, Phrase, first_rows, role_of
from rlsys.planning.reading.mentions import Scope, spoken
from rlsys.planning.reading.vocabulary import Aim, Vocabulary
from rlsys.planning.wording import filled


def aim_of(vocabulary: Vocabulary, readings: Sequence[Candidate]) -> Aim:
    """Return the aim that any row of these readings meets."""
    frame, value = readings[0].frame, readings[0].value
    named = {}
    for reading in readings:
        for row in reading.rows:
            named[reading.frame.name, *row] = [row[at] for at in reading.named]
    if steps := vocabulary.procedures.get(next(iter(named))):
        return step_aim(vocabulary, steps[-1])._replace(
            phrase=filled(frame.name, readings[0].rows[0])
        )
    if frame.is_action:
        return action_aim(vocabulary, named)
    literals = [Literal(fact, value) for fact in named]
    ways = tuple((literal,) for literal in literals) if value else (tuple(literals),)
    return Aim((" or " if value else ", ").join(map(_worded, literals)), ways)


def action_aim(vocabulary: Vocabulary, named: dict[Fact, list[str]]) -> Aim:
    """Args: `named` has each action with those of its objects that the request names."""
    ways = tuple(dict.fromkeys(vocabulary.outcome(action, named[action]) for action in named))
    steps = {vocabulary.steps.get(action) for action in named}
    (name, *_), objects = next(iter(named.items()))
    things = [thing if thing in objects else "something" for thing in next(iter(named))[1:]]
    phrase = filled(name, things) if " " in name else " ".join((name, *objects))
    phrase = (steps.pop() if len(steps) == 1 else None) or phrase.replace("-", " ")
    if not all(ways):
        return Aim(phrase, (), tuple(named), is_deed=True)
    # "Unload it" leaves the place open, and is not met by its having been somewhere all along.
    is_open = len(ways) > 1 and any(all(map(vocabulary.holds, way)) for way in ways)
    # Nor is what is so already undone, only to be done again for the sake of its side effects.
    is_simple = all(map(vocabulary.holds, ways[0])) or all(
        len(literal.fact) > 2 for literal in ways[0]
    )
    is_deed = is_open or (not is_simple and any(map(vocabulary.has_hidden_effects, named)))
    return Aim(phrase, ways, tuple(named), is_deed)


def _worded(literal: Literal) -> str:
    name, *objects = literal.fact
    return " ".join([*objects[:1], *["not"] * (not literal.value), name, *objects[1:]])


def is_met(vocabulary: Vocabulary, aim: Aim) -> bool:
    return any(all(map(vocabulary.holds, way)) for way in aim.ways)


def spread(
    vocabulary: Vocabulary, phrase: Phrase, readings: Sequence[Candidate], is_ban: bool = False
) -> tuple[list[Aim], list[str]]:
    """Return the aims, and the objects that the clause is about but the reading does not fit."""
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

    if not vocabulary.knows_first_state and any(mention.is_loose for mention in bound.values()):
        raise NoPlan("Without a world model it is unknown which objects there are. Name each.")
    for number, mention in bound.items():
        fitting = [m for m in mention.members if having(readings, number, [m])]
        if mention.scope is Scope.ONE and len(fitting) > 1 and not is_ban:
            # "Shut the door" means the one that is open.
            asked = {m: aim_of(vocabulary, having(readings, number, [m])) for m in fitting}
            unmet = [m for m in fitting if not is_met(vocabulary, asked[m])]
            if len(unmet) != 1 or len(bound) > 1:
                options = " or ".join(fitting[:4])
                raise NoPlan(
                    f"It is unclear whether {' '.join(mention.said)!r} is {options}. Say which."
                )
            fitting = unmet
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
            if "respectively" not in phrase.words or len(partners.members) != len(members):
                raise NoPlan("It is unclear which object goes with which. Name them in pairs.")
            groups = [
                having(g, each[-1], [p]) for g, p in zip(groups, partners.members, strict=True)
            ]
        misfits = [member for member, group in zip(members, groups, strict=True) if not group]
        # An action has no row for an object that never needs it.
        model = (
            next((m, aim_of(vocabulary, g)) for m, g in zip(members, groups, strict=True) if g)
            if any(groups)
            else None
        )
        misfits = [m for m in misfits if not (model and is_met(vocabulary, _for(*model, m)))]
    aims = []
    for group in filter(None, groups):
        if procedure := vocabulary.procedures.get(
            (group[0].frame.name, *first_rows(phrase, group[0])[0])
        ):
            aims += [step_aim(vocabulary, step) for step in procedure]
            continue
        aim = aim_of(vocabulary, group)._replace(means=tuple(means))
        if not (vocabulary.knows_first_state or first.value) and is_met(vocabulary, aim):
            raise NoPlan(
                f"Without a world model it is unknown whether {aim.phrase!r} is so already."
            )
        # In "the nuts should be on the hubs", each stays with the one that it has.
        kept = tuple(way for way in aim.ways if all(map(vocabulary.holds, way)))
        aims.append(
            aim._replace(ways=kept, is_deed=False) if len(each) > 1 and kept and not is_ban else aim
        )
    return aims, misfits


def _for(old: str, aim: Aim, new: str) -> Aim:
    """Return an aim's facts with one object in place of another."""
    ways = (
        tuple(Literal((f[0], *(new if o == old else o for o in f[1:])), value) for f, value in way)
        for way in aim.ways
    )
    return Aim(aim.phrase, tuple(ways))


def step_aim(vocabulary: Vocabulary, step: str) -> Aim:
    actions = vocabulary.actions[step]
    named = [name for name in actions[0][1:] if all(name in action[1:] for action in actions)]
    return action_aim(vocabulary, dict.fromkeys(actions, named))._replace(is_deed=True)


def placed_as(vocabulary: Vocabulary, name: str, other: str) -> Aim:
    """Return the aim that an object be where another, or itself, is at first."""
    if not (facts := vocabulary.whereabouts(other)):
        raise NoPlan(f"The first state does not say where {spoken(other)} is.")
    way = tuple(Literal((fact[0], name, *fact[2:])) for fact in facts)
    return Aim(", ".join(map(_worded, way)), (way,))


def emptied(vocabulary: Vocabulary, place: str) -> list[Aim]:
    """Return the aims that nothing which is in or on a place at first be there any more."""
    facts = (fact for name in vocabulary.objects for fact in vocabulary.whereabouts(name))
    denials = [Literal(fact, False) for fact in facts if fact[2:] == (place,)]
    return [Aim(_worded(denial), ((denial,),)) for denial in denials]
