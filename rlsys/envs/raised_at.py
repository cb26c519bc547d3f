"""Where in a user's or a library's code an exception was raised."""

import traceback
from pathlib import Path

import gymnasium

from rlsys.job.modules import PACKAGE

# Of a long stack, the outermost frames are the user's, and the innermost hold the cause.
_OUTERMOST, _INNERMOST = 3, 5


def raised_at(error: BaseException | None) -> str:
    """Return lines to end a message with: the file, line and source of frames that are not ours."""
    if error is None:
        return ""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_theirs(each)]
    if not frames:  # `gymnasium.make` raises an environment's TypeError anew.
        return raised_at(error.__cause__ or error.__context__)
    lines = [
        f"  {each.filename}, line {each.lineno}, in {each.name}\n    {each.line or ''}".rstrip()
        for each in frames
    ]
    if len(lines) > _OUTERMOST + _INNERMOST:
        lines[_OUTERMOST:-_INNERMOST] = ["  ..."]
    return "\n".join(["\nIt was raised here, innermost last:", *lines])


def _is_theirs(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename).resolve()
    ours = path.is_relative_to(PACKAGE) and not path.is_relative_to(PACKAGE / "jobs")
    imports = "importlib" in path.parts or frame.filename.startswith("<frozen")
    return not (ours or imports or frame.filename == gymnasium.envs.registration.__file__)
