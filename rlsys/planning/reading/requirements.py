"""What a request was understood to ask, and to rule out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rlsys.pddl.syntax import Fact, Literal
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.subgoals import is_met
from rlsys.planning.reading.vocabulary import Subgoal, Vocabulary


@dataclass
class Requirements:
    vocabulary: Vocabulary
    subgoals: list[Subgoal] = field(default_factory=list)
    banned: set[Fact] = field(default_factory=set)
    #: What must hold throughout, and what should if a plan allows it.
    invariants: list[Literal] = field(default_factory=list)
    soft_invariants: list[Literal] = field(default_factory=list)
    #: The prohibitions, in words.
    bans: list[str] = field(default_factory=list)

    def phrases(self) -> tuple[str, ...]:
        bans = (f"don't {ban}" for ban in dict.fromkeys(self.bans))
        return (*(subgoal.phrase for subgoal in self.subgoals), *bans)

    def objects(self) -> set[str]:
        """Return the objects that the subgoals are about."""
        names: set[str] = set()
        for subgoal in self.subgoals:
            names.update(
                *(literal.fact[1:] for way in subgoal.disjuncts for literal in way), *subgoal.means
            )
            if subgoal.actions:
                names |= frozenset.intersection(*map(self.vocabulary.involved, subgoal.actions))
        return names

    def forbid(
        self, subgoals: Sequence[Subgoal], is_state: bool = False, is_final: bool = False
    ) -> list[Subgoal]:
        """Rule out some subgoals, and return what must then be undone.

        Args:
            is_state: Whether a state is unwanted, and not only the deed that brings it about.
            is_final: Whether it is unwanted only at the end.
        """
        undone = []
        for subgoal in subgoals:
            if is_final and not subgoal.disjuncts:
                raise NoPlan(f"No fact of this domain says whether {subgoal.phrase!r} still holds.")
            if is_state and not (
                is_final or self.vocabulary.knows_first_state or is_met(self.vocabulary, subgoal)
            ):
                raise NoPlan(
                    f"Without a world model it is unknown whether {subgoal.phrase!r} is so."
                )
            if not is_final:
                self.banned |= {*subgoal.actions}
                self.bans.append(subgoal.phrase)
            denials = [Literal(way[0].fact, not way[0].value) for way in subgoal.disjuncts]
            kept = self.soft_invariants if is_final else self.invariants
            kept += filter(self.vocabulary.holds, denials)
            if is_final or ((is_state or not subgoal.actions) and is_met(self.vocabulary, subgoal)):
                undone.append(Subgoal(f"not {subgoal.phrase}", (tuple(denials),)))
        return undone

    def hold(self, name: str, is_untouched: bool) -> None:
        """Keep an object where it is, or else out of every step. The subgoals must be known."""
        vocabulary = self.vocabulary
        is_avoided = is_untouched and name not in self.objects()
        places = [] if is_avoided else vocabulary.whereabouts(name)
        self.invariants += map(Literal, places)
        self.bans.append(f"{'move' if places else 'use'} {name}")
        for action in () if places else vocabulary.steps:
            if name in (vocabulary.involved(action) if is_untouched else action[1:2]):
                self.banned.add(action)
