"""A PDDL problem as a world model whose steps are in words, and as a vocabulary."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

from rlsys.lm.words import are_alike, is_function_word, words_of
from rlsys.pddl.grounding import conjuncts, ground
from rlsys.pddl.search import MOST_WORK
from rlsys.pddl.syntax import Definition, Fact, Literal, Schema
from rlsys.pddl.task import Operator, bits
from rlsys.planning.domain import World
from rlsys.planning.reading.vocabulary import Frame, Row, Vocabulary, Way
from rlsys.planning.wording import direction_of, plain


class PddlWorld(World):
    """A step stands for the operators that it names, and takes the first that is possible.

    Args:
        actions: The wording of the steps. By default, each operator's name and objects.
    """

    search_work = MOST_WORK

    def __init__(self, definition: Definition, actions: Sequence[str] = ()) -> None:
        self.definition = definition
        self.task, self.atoms, self.start, self.goal = ground(definition)
        self.has_goal = any(conjuncts(definition.goal))
        operators = self.task.operators
        self.operators = (
            _match([*map(plain, actions)], definition.actions, operators) if actions else {}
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
        return PddlVocabulary(self)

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


class PddlVocabulary(Vocabulary):
    def __init__(self, world: PddlWorld) -> None:
        definition, self._world = world.definition, world
        self.name = definition.name
        self.facts = definition.init | {f for f, value in world.literals(world.start) if value}
        self._operators = {(op.name, *op.objects): op for op in world.task.operators}
        self._schemas = {schema.name: schema for schema in definition.actions}
        rows: dict[tuple[str, bool], list[Row]] = defaultdict(list)
        for name, *objects in (action for action in self._operators if action in world.steps):
            rows[name, True].append(tuple(objects))
        fixed = sorted(definition.init - world.atoms.keys())
        for name, *objects in (*world.atoms, *fixed):
            rows[name, False].append(tuple(objects))
        # Where a domain has no types, predicates that never change stand in for them.
        kinds: dict[str, list[str]] = defaultdict(list)
        for name, member in (fact for fact in fixed if len(fact) == 2):
            kinds[name].append(member)
        frames = [
            Frame(name, each, is_action, _directions(self._schemas[name]) if is_action else ())
            for (name, is_action), each in rows.items()
        ]
        super().__init__(
            {k: v for k, v in (kinds | definition.members).items() if v or k == "object"},
            frames,
            world.steps,
        )
        self._writers = Counter(
            key
            for s in definition.actions
            for key in {(e.literal.fact[0], e.literal.value) for e in s.effects}
        )

    def outcome(self, action: Fact, named: Sequence[str]) -> Way:
        """Of `stack a b`, that a is on b, and not that the hand is empty.

        That is the effect which is about all the named objects, has the action's own word, adds
        and does not delete, and which the fewest other actions have.
        """
        op, verbs = self._operators[action], words_of(action[0])[:1]
        effects = self._world.literals(op.effect & ~op.precondition)

        def rank(literal: Literal) -> tuple[int, ...]:
            (name, *objects), value = literal
            is_namesake = value and any(
                are_alike(w, verb) for w in words_of(name) for verb in verbs
            )
            covered = {*named} & {*objects, *words_of(name)}
            return is_namesake, len(covered), value, -self._writers[name, value]

        best = max(map(rank, effects), default=(0, -1, 0))
        # What an action merely uses up is not what it is taken for.
        adds_else = any(
            value and not {*fact[1:]} & {*action[1:]} and self._writers[fact[0], True] == 1
            for fact, value in effects
        )
        if not best[0] and (best[1] < len({*named}) or (not best[2] and adds_else)):
            return ()
        # That a guest is checked in does not say to which room.
        whole = [
            e for e in effects if e.value and {*named} <= {*e.fact[1:]} and best[1] < len({*named})
        ]
        return (*(literal for literal in effects if rank(literal) == best), *whole[:1])

    def involved(self, action: Fact) -> frozenset[str]:
        """Return an action's objects, and the constants that its precondition names."""
        schema = self._schemas.get(action[0])
        parts = conjuncts(schema.precondition) if schema else ()
        terms = {term for part in parts if isinstance(part, Literal) for term in part.fact[1:]}
        return frozenset(action[1:]) | {term for term in terms if not term.startswith("?")}

    def makers(self, literal: Literal) -> Sequence[Fact]:
        return self._makers.get(literal, ())

    def needs(self, action: Fact) -> frozenset[Literal]:
        op = self._operators.get(action)
        return frozenset(self._world.literals(op.precondition) if op else ())

    def has_hidden_effects(self, action: Fact) -> bool:
        return action in self._operators and bool(self._operators[action].conditional)

    def can_change(self, frame: Frame) -> bool:
        return frame.is_action or (frame.name, *frame.rows[0]) in self._world.atoms

    @cached_property
    def _makers(self) -> dict[Literal, list[Fact]]:
        makers = defaultdict(list)
        for action in self._world.steps:
            op = self._operators[action]
            for literal in self._world.literals(op.possible_effect & ~op.precondition):
                makers[literal].append(action)
        return makers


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
    steps: Sequence[str], schemas: Sequence[Schema], operators: Sequence[Operator]
) -> dict[str, list[Operator]]:
    """A step has the words of an action's name, and of some of its objects in their order.

    Which parameters those are is decided for the action as a whole. So "move to fridge" is every
    move that ends there.
    """
    directions = {schema.name: _directions(schema) for schema in schemas}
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
