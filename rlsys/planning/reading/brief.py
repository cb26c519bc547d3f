"""What a request was understood to ask, and to rule out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rlsys.pddl.syntax import Fact, Literal
from rlsys.planning.goal import NoPlan
from rlsys.planning.reading.aims import is_met
from rlsys.planning.reading.vocabulary import Aim, Vocabulary


@dataclass
class Brief:
    vocabulary: Vocabulary
    aims: list[Aim] = field(default_factory=list)
    banned: set[Fact] = field(default_factory=set)
    #: What must hold throughout, and what should if a plan allows it.
    keep: list[Literal] = field(default_factory=list)
    rather_keep: list[Literal] = field(default_factory=list)
    #: The prohibitions, in words.
    bans: list[str] = field(default_factory=list)

    def phrases(self) -> tuple[str, ...]:
        bans = (f"don't {ban}" for ban in dict.fromkeys(self.bans))
        return (*(aim.phrase for aim in self.aims), *bans)

    def objects(self) -> set[str]:
        """Return the objects that the aims are about."""
        names: set[str] = set()
        for aim in self.aims:
            names.update(*(literal.fact[1:] for way in aim.ways for literal in way), *aim.means)
            if aim.actions:
                names |= frozenset.intersection(*map(self.vocabulary.involved, aim.actions))
        return names

    def forbid(
        self, aims: Sequence[Aim], is_state: bool = False, is_final: bool = False
    ) -> list[Aim]:
        """Rule out some aims, and return what must then be undone.

        Args:
            is_state: Whether a state is unwanted, and not only the deed that brings it about.
            is_final: Whether it is unwanted only at the end.
        """
        undone = []
        for aim in aims:
            if is_final and not aim.ways:
                raise NoPlan(f"No fact of this domain says whether {aim.phrase!r} still holds.")
            if not is_final:
                self.banned |= {*aim.actions}
                self.bans.append(aim.phrase)
            denials = [Literal(way[0].fact, not way[0].value) for way in aim.ways]
            kept = self.rather_keep if is_final else self.keep
            kept += filter(self.vocabulary.holds, denials)
            if is_final or ((is_state or not aim.actions) and is_met(self.vocabulary, aim)):
                undone.append(Aim(f"not {aim.phrase}", (tuple(denials),)))
        return undone

    def hold(self, name: str, is_untouched: bool) -> None:
        """Keep an object where it is, or else out of every step. The aims must be known."""
        vocabulary = self.vocabulary
        is_avoided = is_untouched and name not in self.objects()
        places = [] if is_avoided else vocabulary.whereabouts(name)
        self.keep += map(Literal, places)
        self.bans.append(f"{'move' if places else 'use'} {name}")
        for action in () if places else vocabulary.steps:
            if name in (vocabulary.involved(action) if is_untouched else action[1:2]):
                self.banned.add(action)
