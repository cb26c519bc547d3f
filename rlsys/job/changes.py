"""How two jobs differ, and which differences a resume allows."""

from typing import Any

from rlsys.core.errors import InputError
from rlsys.job.load import dotted
from rlsys.job.schema import Job
from rlsys.job.secrets import scrubbed


def differences(first: Job, second: Job) -> dict[str, tuple[Any, Any]]:
    """Return both values of every key in which two jobs differ."""
    a, b = dict(dotted(first.model_dump())), dict(dotted(second.model_dump()))
    return {key: (a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)}


def described(stored: Job, key: str, old: Any, new: Any) -> str:
    return scrubbed(f"{key} (from {old!r} to {new!r})", stored.env.arguments)


def require_same_results(folder: object, stored: Job, job: Job) -> None:
    """Refuse a change to the job that would make it another run."""
    changes = differences(stored, job)
    refused = [
        described(stored, key, old, new)
        for key, (old, new) in changes.items()
        if not _harmless(key, old, new) and f"{key}.from_env" not in changes
    ]
    if refused:
        raise InputError(
            f"Cannot resume {folder}: its results would change with {', '.join(refused[:6])}. "
            "Undo that, or start a new --out, with --init-from to keep the weights."
        )


def _harmless(key: str, old: Any, new: Any) -> bool:
    return (
        key.startswith("runtime.")
        or key.endswith(".from_env")
        # The check may ask for it on a busy machine. A run keeps the value that it began with.
        or (key == "env.exclusive" and old is None)
        or (key == "steps" and new > old)
        or (key == "stop_at_return" and old is not None and (new is None or new > old))
        or (key == "route.stop_at_failures" and old is not None and (new is None or new < old))
        or (key == "rollout.non_finite" and new == "drop")
        or (key == "env.drop_errors" and new > old)
        # The file may have moved, as it does on every submission. Its content is compared apart.
        # A run keeps its route, and never reads the archive again.
        or (key in ("language.model", "route.archive") and None not in (old, new))
    )
