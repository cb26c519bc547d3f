"""The frames of a replay: which steps are shown, and each player's picture with its captions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_MAX_FPS, _MIN_FAST_FPS = 30, 15
_LARGEST_PX, _NARROWEST_PX, _MARGIN_PX, _LINE_PX, _GAP_PX = 480, 320, 10, 22, 4
_PLOT_PX = 34
_PAPER, _INK, _FAINT, _ACCENT = (22, 27, 34), (236, 240, 245), (150, 160, 174), (255, 196, 64)


@dataclass(frozen=True)
class FrameSchedule:
    #: The steps that get a frame. 0 is just after the reset.
    steps: list[int]
    fps: float
    #: How many times faster than the environment's own pace the replay runs.
    speed: float

    @classmethod
    def of(cls, start: int, stop: int, most: int, env_fps: float) -> Self:
        """Spread at most `most` frames evenly, with the first and the last step among them."""
        stride = max(ceil(env_fps / _MAX_FPS), ceil((stop - start) / (most - 1)))
        fps = max(env_fps / stride, min(env_fps, _MIN_FAST_FPS))
        return cls([*range(start, stop, stride), stop], fps, fps * stride / env_fps)


@dataclass(frozen=True)
class ShownEpisode:
    """One player's episode. Sequences have an entry for the reset, then one for each step."""

    name: str
    #: The task's return, summed as an evaluation sums it.
    total: float
    returns_so_far: np.ndarray
    success: bool | None
    #: What was not finite, if the episode ended for that.
    fault: str | None
    instruction_steps: Sequence[str] | None
    potentials: np.ndarray | None

    @property
    def length(self) -> int:
        return len(self.returns_so_far) - 1


def picture_path(folder: Path, side: int, step: int) -> Path:
    return folder / f"{side}-{step}.png"


def fitted(picture: np.ndarray) -> Image.Image:
    """Enlarge a small picture by whole pixels, and shrink a large one."""
    if picture.dtype != np.uint8:
        scale = 255 if picture.dtype.kind in "fb" and picture.max() <= 1 else 1
        picture = np.nan_to_num(picture * scale).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(picture.squeeze(2) if picture.shape[2:] == (1,) else picture)
    if factor := _LARGEST_PX // max(image.size):
        image = image.resize(
            (image.width * factor, image.height * factor), Image.Resampling.NEAREST
        )
    image.thumbnail((_LARGEST_PX, _LARGEST_PX))
    return image.convert("RGB")


def compose(
    episodes: Sequence[ShownEpisode], folder: Path, schedule: FrameSchedule
) -> Iterator[Image.Image]:
    """Yield the frames. An episode that ends first holds its last picture."""
    with Image.open(picture_path(folder, 0, min(schedule.steps[0], episodes[0].length))) as first:
        size = max(first.width, _NARROWEST_PX), first.height
    for step in schedule.steps:
        panels = []
        for side, episode in enumerate(episodes):
            with Image.open(picture_path(folder, side, min(step, episode.length))) as picture:
                panels.append(
                    _panel(episode, min(step, episode.length), picture, size, schedule.speed)
                )
        width, height = (size[0] + _GAP_PX) * len(panels) - _GAP_PX, panels[0].height
        frame = Image.new("RGB", (width + width % 2, height + height % 2), _PAPER)
        for side, panel in enumerate(panels):
            frame.paste(panel, (side * (size[0] + _GAP_PX), 0))
        yield frame
    for _ in range(round(schedule.fps)):  # A second in which to read how it ended.
        yield frame


def _panel(
    episode: ShownEpisode, step: int, picture: Image.Image, size: tuple[int, int], speed: float
) -> Image.Image:
    width, top = size[0], _LINE_PX + 6
    below = top + size[1] + 4
    language_px = 0 if episode.potentials is None else _LINE_PX + _PLOT_PX + 6
    panel = Image.new("RGB", (width, below + _LINE_PX + 2 + language_px), _PAPER)
    panel.paste(picture.crop((0, 0, min(width, picture.width), size[1])), _centred(picture, width))
    pen = ImageDraw.Draw(panel)

    def line(y: int, left: str, right: str, colour: tuple[int, ...]) -> None:
        room = width - 3 * _MARGIN_PX - pen.textlength(right, _font())
        pen.text((_MARGIN_PX, y + 2), _shortened(left, room), colour, _font())
        pen.text((width - _MARGIN_PX, y + 2), right, _FAINT, _font(), anchor="ra")

    state = f"{speed:.3g}× speed" if speed > 1.01 else ""
    if step == episode.length:
        state = episode.fault or {True: "success", False: "failure", None: "ended"}[episode.success]
    line(4, episode.name, state, _INK)
    so_far = episode.returns_so_far[step]
    shown = f"{so_far:,.0f}" if 1000 <= abs(so_far) < 1e12 else f"{so_far:.4g}"
    line(below, f"return {shown}", f"step {step:,} of {episode.length:,}", _INK)
    if episode.potentials is not None and episode.instruction_steps is not None:
        line(below + _LINE_PX, f"▸ {episode.instruction_steps[step]}", "", _ACCENT)
        y = below + 2 * _LINE_PX + 2
        line(y + 6, f"potential {episode.potentials[step]:.2f}", "", _INK)
        _plot(pen, episode.potentials, step, (130, y, width - _MARGIN_PX, y + _PLOT_PX - 4))
    return panel


def _centred(picture: Image.Image, width: int) -> tuple[int, int]:
    return max(0, (width - picture.width) // 2), _LINE_PX + 6


def _plot(
    pen: ImageDraw.ImageDraw, values: np.ndarray, step: int, box: tuple[int, int, int, int]
) -> None:
    """Draw the values up to `step`, on axes that hold the whole episode's."""
    left, top, right, bottom = box
    values = np.nan_to_num(values)
    times = np.unique(np.linspace(0, step, right - left).astype(int))
    x = left + (right - left) * times / (len(values) - 1)
    y = bottom - (bottom - top) * (values[times] - values.min()) / (np.ptp(values) or 1)
    pen.line((left, bottom, right, bottom), (60, 68, 80))
    pen.line(list(zip(x.tolist(), y.tolist(), strict=True)), _ACCENT, 2)
    pen.circle((x[-1], y[-1]), 2.5, _ACCENT)


def _shortened(text: str, room_px: float) -> str:
    """Fit the text on one line. The middle goes, since a path's end says the most."""
    text = " ".join(text.encode(errors="replace").decode().split())
    keep, short = min(len(text), 160) // 2, text
    while keep and _font().getlength(short) > room_px:
        short, keep = f"{text[:keep]}…{text[-keep:]}", keep - 1
    return short


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has far more scripts than Pillow's own."""
    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), 14)
