"""Encoding frames as a GIF or an MP4. They stream through ffmpeg, so memory stays flat."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import imageio_ffmpeg
from PIL import Image

from rlsys.core.errors import RunError
from rlsys.report.destination import MARK

SUFFIXES = (".gif", ".mp4")
Frames = Callable[[], Iterator[Image.Image]]


def encode(frames: Frames, fps: float, suffix: str) -> bytes:
    """Return the movie. `frames` may be called twice, and gives RGB images of one even size."""
    with tempfile.TemporaryDirectory(prefix="rlsys-movie-") as folder:
        movie, palette = Path(folder, f"movie{suffix}"), Path(folder, "palette.png")
        if suffix == ".mp4":
            video = ["-c:v", "libx264", "-preset", "veryfast", "-crf", "20", "-pix_fmt", "yuv420p"]
            _pipe(frames, fps, *video, "-movflags", "+faststart", movie)
            # Players skip a box of the type "free".
            return movie.read_bytes() + (8 + len(MARK)).to_bytes(4) + b"free" + MARK
        # One palette and no dithering leave unchanged pixels alike, and only changes are stored.
        _pipe(frames, fps, "-vf", "palettegen=max_colors=64", "-update", "1", palette)
        _pipe(frames, fps, "-i", palette, "-lavfi", "paletteuse=dither=none", movie)
        comment = b"\x21\xfe" + bytes([len(MARK)]) + MARK + b"\0"
        return movie.read_bytes().removesuffix(b";") + comment + b";"


def _pipe(frames: Frames, fps: float, *arguments: str | Path) -> None:
    images = frames()
    first = next(images)
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{first.width}x{first.height}"]
    try:
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *source, "-r", f"{fps:.4f}"]
    except RuntimeError:
        raise RunError("There is no ffmpeg to write the replay. Install ffmpeg.") from None
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*command, "-i", "-", *arguments], stdin=subprocess.PIPE, stderr=log
        ) as ffmpeg,
    ):
        assert ffmpeg.stdin
        with contextlib.suppress(BrokenPipeError), ffmpeg.stdin:  # Its log says why it ended.
            for image in chain([first], images):
                ffmpeg.stdin.write(image.tobytes())
        if ffmpeg.wait():
            log.seek(0)
            raise RunError(
                f"ffmpeg could not write the replay: {log.read().decode(errors='replace').strip()}"
                f" Check that {tempfile.gettempdir()} has free space."
            )
