"""A PDDL problem as a world model whose steps are in words."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import combinations

from rlsys.lm.words import is_function_word, words_of
from rlsys.pddl.grounding import conjuncts, ground
from rlsys.pddl.search import MOST_WORK
from rlsys.pddl.syntax import Definition, Fact, Literal, Schema
from rlsys.pddl.task import Operator, bits
from rlsys.planning.domain import World
from rlsys.planning.reading.vocabulary import Vocabulary
from rlsys.planning.wording import direction_of, plain


class PddlWorld(World):
    """A step stands for the operators that it names, and takes the first that is possible.

    Args:
        actions: The wording of the steps. By default, each operator's name and objects.
    """

    search_work = MOST_WORK
    #: Steps that may be impossible, and so are taken only when a request asks for them.
    unsure_steps: Collection[str] = ()

    def __init__(self, definition: Definition, actions: Sequence[str] = ()) -> None:
        self.definition = definition
        self.task, self.atoms, self.start, self.goal = ground(definition)
        self.has_goal = any(conjuncts(definition.goal))
        #: For each action's parameters: 1 for a destination, -1 for an origin, and otherwise 0.
        self.directions = {schema.name: _directions(schema) for schema in definition.actions}
        operators = self.task.operators
        self.operators = (
            _match([*map(plain, actions)], self.directions, operators) if actions else {}
        )
        for op in () if actions else operators:
            self.operators.setdefault(self.wording(op.name, op.objects), []).append(op)
        self.actions = list(actions) or sorted(self.operators)
        #: The step of each operator that has one, by the operator's name and objects.
        self.steps = {
            (op.name, *op.objects): step
            for step, named in sorted(self.operators.items(), key=lambda item: len(item[0]))
            for op in named
        }

    def wording(self, name: str, objects: Sequence[str]) -> str:
        return plain(" ".join((name, *objects)).replace("-", " "))

    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self)

    def after(self, state: int, step: str) -> int | None:
        possible = (op for op in self.operators.get(step, ()) if not op.precondition & ~state)
        return next((self.task.after(state, op) for op in possible), None)

    def can_happen(self, step: str) -> bool:
        return step in self.operators

    def key(self, state: int) -> int:
        return state

    def literals(self, mask: int) -> list[Literal]:
        """Return the literals of a mask that are the domain's own."""
        facts = self._facts
        return [Literal(facts[at // 2], at % 2 == 0) for at in bits(mask) if at // 2 < len(facts)]

    def mask(self, literals: Sequence[Literal]) -> int | None:
        """Return the bits of some literals, or None if one of them can never hold."""
        mask = 0
        for fact, value in literals:
            if fact in self.atoms:
                mask |= self.atoms[fact] << (not value)
            elif (fact in self.definition.init) != value:
                return None
        return mask

    @cached_property
    def _facts(self) -> list[Fact]:
        return list(self.atoms)


def _directions(schema: Schema) -> list[int]:
    """A parameter is a destination if the widest fact that it is in is added, and not deleted."""
    directions = []
    for variable in schema.parameters:
        widest = {True: 0, False: 0}
        for fact, value in (effect.literal for effect in schema.effects):
            widest[value] = max(widest[value], len(fact) * (variable in fact))
        directions.append((widest[True] > widest[False]) - (widest[True] < widest[False]))
    return directions


def _match(
    steps: Sequence[str], directions: dict[str, list[int]], operators: Sequence[Operator]
) -> dict[str, list[Operator]]:
    """A step has the words of an action's name, and of some of its objects in their order.

    Which parameters those are is decided for the action as a whole. So "move to fridge" is every
    move that ends there.
    """
    objects = {name: words_of(name) for op in operators for name in op.objects}
    own = {word for words in objects.values() if len(words) == 1 for word in words}

    def sense(words: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(word for word in words if word in own or not is_function_word(word)))

    wanted = {sense(words_of(step)) for step in steps}
    most = max(map(len, wanted))
    index: dict[tuple[str, ...], dict[tuple, list[Operator]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for op in operators:
        verb = words_of(op.name)
        for count in range(min(len(op.objects), most) + 1):
            for places in combinations(range(len(op.objects)), count):
                named = tuple(op.objects[at] for at in places)
                if (key := sense([*verb, *(w for name in named for w in objects[name])])) in wanted:
                    index[key][op.name, places, named].append(op)

    def fit(words: Sequence[str], name: str, places: Sequence[int], named: Sequence[str]) -> tuple:
        rest, spelled = iter(words), [word for each in named for word in objects[each]]
        before = dict(zip(words[1:], words, strict=False))
        agreement = sum(
            (direction_of(before.get(objects[each][0], "")) or 0.5) * directions[name][at]
            for at, each in zip(places, named, strict=True)
        )
        missing = len({*words} ^ {*words_of(name), *spelled})
        return all(word in rest for word in spelled), -missing, agreement, -sum(places)

    matched = {}
    for step in steps:
        patterns = index.get(sense(words := words_of(step)), {})
        fits = {pattern: fit(words, *pattern) for pattern in patterns}
        if fits and (best := max(fits.values()))[0]:
            matched[step] = [op for p, ops in patterns.items() if fits[p] == best for op in ops]
    return matched
