"""The record of whether every worker had the same software and arithmetic."""

import logging
from typing import Any

from rlsys.core.platform import platform_differences

logger = logging.getLogger("rlsys")

CHANGED_CODE = "its code was changed before a resume"
CHANGED_DATA = "its data was changed before a resume"
_MOST_REASONS = 20


def new_promise() -> dict[str, Any]:
    return {"platform": None, "probe": None, "broken": []}


def check_promise(
    promise: dict[str, Any], who: str, platform: dict[str, str], probe: str | None
) -> None:
    """Compare a process with the first that was seen, and record how it differs."""
    promise["platform"] = promise["platform"] or platform
    promise["probe"] = promise["probe"] or probe
    reasons = platform_differences(promise["platform"], platform)
    if not reasons and probe and probe != promise["probe"]:
        reasons.append(
            "its probe shard gave other bits, so its arithmetic differs or the environment has "
            "randomness that reset(seed) doesn't fix"
        )
    if reasons:
        break_promise(promise, *reasons, who=who)


def break_promise(promise: dict[str, Any], *reasons: str, who: str | None = None) -> None:
    if not set(reasons) <= set(promise["broken"]):
        cause = f"{who} differs from the run" if who else "This is not reproducible"
        logger.warning(f"{cause}: {'; '.join(reasons)}. The same bits are no longer promised.")
    promise["broken"] = sorted({*promise["broken"], *reasons})[:_MOST_REASONS]


def check_gpu(promise: dict[str, Any], gpu: str | None) -> None:
    if gpu and promise.setdefault("gpu", gpu) != gpu:
        break_promise(promise, f"gpu is {gpu}, not {promise['gpu']}", who="The learner")
