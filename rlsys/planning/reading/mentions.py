"""A noun phrase that names a domain's objects. In the text, a numbered mark stands for it."""

import re
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

#: A letter that is taken out of every request, so that a mark is one word to every rule.
MARK = "ǂ"
THING = rf"{MARK}\d+"


class Scope(Enum):
    ALL = auto()
    ANY = auto()
    #: One that the speaker has in mind, as in "the door".
    ONE = auto()
    #: The first that fits, as for "it".
    FIRST = auto()


class Mention(NamedTuple):
    members: tuple[str, ...]
    scope: Scope
    #: The request's own words.
    said: tuple[str, ...]
    #: Whether it names its members one by one, and not by their kind.
    is_named: bool = False
    #: Whether it means only the members that fit, as "everything" does.
    is_loose: bool = False
    #: Whether the request gives the number of its members.
    is_counted: bool = False
    #: Why it cannot be understood, which matters only if its clause asks for something.
    fault: str = ""
    #: The members that an "except" took out.
    excluded: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return self.members[0] if self.is_named and len(self.members) == 1 else " ".join(self.said)

    @property
    def meant(self) -> tuple[str, ...]:
        """The members, where there is no frame for them to fit."""
        return self.members[: 1 if self.scope is Scope.FIRST else None]

    def without(self, names: Collection[str]) -> "Mention":
        kept = tuple(member for member in self.members if member not in names)
        gone = tuple(member for member in self.members if member in names)
        return self._replace(members=kept, excluded=self.excluded + gone)


def spoken(name: str) -> str:
    """Return an object's name as it stands in a sentence: "the cash box", but "b1"."""
    words = re.sub("[-_]", " ", name).removeprefix("the ")
    return words if re.search(r"\d|\b\w$", words) else f"the {words}"
