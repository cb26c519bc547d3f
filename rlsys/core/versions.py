"""Every stored format carries a version."""

from rlsys.core.errors import InputError


def require_version(what: str, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise InputError(
            f"This {what} is in format version {found}, and this rlsys reads up to version "
            f"{known}. It was written by a newer rlsys: upgrade to open it."
        )
