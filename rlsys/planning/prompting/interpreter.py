"""Find out what a task requires, one clause at a time, or say why that cannot be told."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import dropwhile
from typing import Any

from rlsys.lm.model import Choice, Shot
from rlsys.planning.domain import Domain, Plan
from rlsys.planning.goal import USE, Goal, NoPlan
from rlsys.planning.library import ExampleLibrary
from rlsys.planning.models import LazyModels
from rlsys.planning.prompting.commands import Command, commands_of
from rlsys.planning.prompting.lexicon import PRONOUN, Lexicon
from rlsys.planning.prompting.prompt import Prompter
from rlsys.planning.prompting.selection import decide
from rlsys.planning.search import shortest_plan
from rlsys.planning.wording import is_approach, is_move, is_taking, split, things_in

# The weight of a reading that asks for nothing new, as to shut the shut window of a stuffy room.
_IDLE = 0.2
# The weight of each step beyond a clause's own, where the next clause may say what follows.
_MORE = 0.6


class Interpreter:
    """It loads the models only for a clause that is neither an action nor an example's task."""

    def __init__(self, domain: Domain, library: ExampleLibrary, models: LazyModels) -> None:
        self.domain, self._world, self._models = domain, domain.world, models
        self._prompter = Prompter(domain, library)
        self._lexicon = Lexicon(domain, self._prompter, lambda: models.encoder)
        # Where the world cannot say what is in a room, naming the room asks for no step.
        deeds = (s for s in domain.actions if self._world.knows_places or not is_approach(s))
        self._usable = set(things_in(deeds))

    def goal(self, task: str, failed: Plan = ()) -> Goal:
        lexicon, state = self._lexicon, self._world.start
        if (steps := lexicon.known(task)) and not failed:
            return Goal(self._world.implied(self._meant(steps), bool))
        wanted, unwanted, is_ordered = commands_of(lexicon.in_own_words(task), self.domain.things)
        if not wanted:
            raise NoPlan("It says what not to do, but not what to do.")
        asked = lexicon.named(" ".join(clause.command for clause in wanted))
        bans = {text: self._plain_bans(lexicon.resolved(text, asked), asked) for text in unwanted}
        goal = Goal((), tuple(ban for found in bans.values() for ban in found), is_ordered)

        earlier: list[Shot] = []
        for clause in wanted:
            is_last = len(earlier) == len(wanted) - 1
            # In "wash and dry the cup", the first verb shares the second's thing.
            bare = clause.command.isalpha() and not (is_last or lexicon.known(clause.command))
            clause = Command(*(lexicon.resolved(text + " it" * bare, asked) for text in clause))
            avoiding = goal._replace(forbidden=goal.forbidden + failed)
            steps = self._read(clause, earlier, goal, avoiding, state, is_last)
            # In "put the bread in the toaster and toast it", the second clause repeats the first.
            new = tuple(dropwhile((earlier[-1].phrases if earlier else ()).__contains__, steps))
            goal = goal._replace(steps=goal.steps + new)
            earlier.append(Shot(clause.text, steps))
            with contextlib.suppress(NoPlan):
                state = self.domain.run(shortest_plan(self.domain, state, Goal(new)), state)

        for text in unwanted:
            banned = bans[text] or (self._read_ban(text, earlier, goal),)
            # "Don't drink it" is about the milk, and about the cup that it is poured into.
            forms = {split(ban)[0] for ban in banned if PRONOUN.search(text)}
            unasked = {
                s for s in goal.steps if split(s)[0] in forms and {*asked}.isdisjoint(split(s)[1])
            }
            left = tuple(s for s in goal.steps if s not in {*banned, *unasked}) or goal.steps
            goal = goal._replace(steps=left, forbidden=(*dict.fromkeys(goal.forbidden + banned),))
        return goal._replace(steps=self._world.implied(goal.steps, self._allowed_by(goal)))

    def _read(
        self,
        clause: Command,
        earlier: Sequence[Shot],
        goal: Goal,
        avoiding: Goal,
        state: Any,
        is_last: bool,
    ) -> Plan:
        """Return a clause's steps, after those of `goal` have led to `state`."""
        named = [thing for thing in self._lexicon.named(clause.command) if thing in self._usable]
        listed = 1 + clause.command.count(" and ") - " ".join(named).count(" and ")
        allows = self._allowed_by(goal)

        def accepts(phrases: Plan) -> bool:
            """Whether a reading leaves out nothing that is named, and is not ruled out."""
            if self.domain.has_routes:
                return True
            plan = steps = self._meant(phrases)
            if max(Counter(step.split()[0] for step in steps).values()) < listed:
                return False
            try:
                plan += shortest_plan(self.domain, state, avoiding._replace(steps=steps))
            except NoPlan:
                # Another reading may stand in only if the clause leaves the choice open.
                if (avoiding.forbidden and not named) or self._prompter.is_open_ended:
                    return False
            involved = {thing for step in plan for thing in self._world.involves(state, step)}
            return involved.union(things_in(goal.steps)).issuperset(named)

        known = self._meant(self._lexicon.known(clause.command))
        if known and (named or not avoiding.forbidden or accepts(known)):
            return tuple(filter(allows, known)) or known
        query = self._prompter.query(clause.text, earlier, self._lexicon.foreign(clause.text))
        barred = {phrase for phrase in query.menu if not allows(phrase)}
        if not named and PRONOUN.search(clause.command):
            barred |= _apart_from(query.menu, things_in(goal.steps))
        if goal.steps and PRONOUN.search(clause.command):
            # "It" is no new thing.
            old = {
                *named,
                *things_in(goal.steps),
                *self._lexicon.named(" ".join(q for q, _ in earlier)),
            }
            barred |= {phrase for phrase in query.menu if not old.issuperset(split(phrase)[1][:1])}
        choices = []
        for choice in self._models.model.choose(
            query._replace(barred=frozenset(barred), accepts=accepts)
        ):
            idle = not clause.command and all(self._world.is_moot(state, s) for s in choice.phrases)
            idle |= bool(earlier) and {*choice.phrases} <= {*earlier[-1].phrases}
            more = 0 if is_last else max(len(choice.phrases) - listed, 0)
            probability = choice.probability * (_IDLE if idle else 1) * _MORE**more
            choices.append(
                choice._replace(phrases=self._meant(choice.phrases), probability=probability)
            )
        return self._decide(clause, choices)

    def _plain_bans(self, text: str, asked: Sequence[str]) -> Plan:
        """Return the step or the verb that a prohibition spells out, or else its own things."""
        steps, things = self._lexicon.known(text)[-1:], self._lexicon.named(text)
        if (
            steps
            and steps[0] in self.domain.spelling
            and not (is_move(*steps) or is_taking(*steps))
        ):
            return steps
        verb = text.split()[0]
        if not (things or PRONOUN.search(text)) and verb in self._lexicon.verbs:
            return (verb,)
        return tuple(USE + thing for thing in things if thing not in asked)

    def _read_ban(self, text: str, earlier: Sequence[Shot], goal: Goal) -> str:
        things = self._lexicon.named(text) or things_in(goal.steps) * bool(PRONOUN.search(text))
        query = self._prompter.query(text, earlier, self._lexicon.foreign(text))
        barred = frozenset(_apart_from(query.menu, things))
        query = query._replace(barred=barred, accepts=lambda steps: steps != goal.steps[:1])
        return self._decide(Command(text, text), self._models.model.choose(query))[-1]

    def _decide(self, clause: Command, choices: Sequence[Choice]) -> Plan:
        kind = self._prompter.is_open_ended, self.domain.has_routes
        is_checked = clause.command and not (kind[0] or self._models.has_named_model)
        checker = (lambda: self._models.entailment) if is_checked else None
        return decide(
            clause.text, choices, self._models.encoder, not clause.command, *kind, checker
        )

    def _allowed_by(self, goal: Goal) -> Callable[[str], bool]:
        return lambda step: not goal.forbids(self.domain, self._world.start, step)

    def _meant(self, phrases: Plan) -> Plan:
        """Spell out shorthands, and leave the fetching of a later step's thing to search."""
        steps = [s for phrase in phrases for s in self._world.shorthands.get(phrase, (phrase,))]

        def is_new(step: str) -> bool:
            return not self._world.is_moot(self._world.start, step)

        return tuple(
            step
            for at, step in enumerate(steps)
            if not (is_taking(step) or is_approach(step))
            or set(split(step)[1]).isdisjoint(things_in(filter(is_new, steps[at + 1 :])))
        )


def _apart_from(menu: Sequence[str], things: Sequence[str]) -> set[str]:
    return {phrase for phrase in menu if things and {*things}.isdisjoint(split(phrase)[1])}
