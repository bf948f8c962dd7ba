"""Reads a clip's frames, upright, at even moments."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import av
from av.container import InputContainer
from PIL import Image

from subitize.counting.files import check_size
from subitize.counting.photo import PhotoError

LEAST_STEP = 0.01  # seconds
EARLY = 0.001  # seconds by which a frame's rounded time may follow its moment
MISSING_END = 0.5  # seconds: a clip that ends earlier than it says by more was cut short
# Not playlists, which could name other files or addresses.
CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf"}


def check_step(every: float) -> None:
    if not LEAST_STEP <= every < float("inf"):
        raise ValueError(f"The time between frames must be {LEAST_STEP} seconds or more.")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[InputContainer]:
    with Path(path).open("rb") as file:
        try:
            container = av.open(file, "r", container_options=CONTAINERS)
        except av.FFmpegError as error:
            cause = f"This is no clip that can be read, or it was cut short: {error.strerror}."
            raise PhotoError(None, cause, os.fspath(path)) from error
        with container:
            if not container.streams.video:
                raise PhotoError(None, "This file has no video.", os.fspath(path))
            yield container


def duration_of(path: str | os.PathLike[str]) -> float:
    """In seconds, as the file states it; 0 if it does not."""
    with opened(path) as container:
        return stated_duration(container) or (container.duration or 0) / av.time_base


def stated_duration(container: InputContainer) -> float:
    """Of the video alone: a clip's sound may go on after it."""
    stream = container.streams.video[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def frames_of(path: str | os.PathLike[str], every: float) -> Iterator[tuple[float, Image.Image]]:
    """Each moment from 0, with the frame that a player shows then. Damage raises `PhotoError`."""
    check_step(every)
    moments = (round(number * every, 3) for number in count())
    moment = next(moments)
    with opened(path) as container:
        shape = float(container.streams.video[0].sample_aspect_ratio or 1)
        try:
            for frame, end in shown_until(container):
                while moment + EARLY < end:
                    yield moment, upright(frame, shape)
                    moment = next(moments)
        except (av.FFmpegError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            message = f"The clip cannot be read from {moment:g} s on: {cause}."
            raise PhotoError(None, message, os.fspath(path)) from error


def shown_until(container: InputContainer) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each frame, and the time from the clip's start at which the next one replaces it."""
    stream = container.streams.video[0]
    check_size(stream.cctx.width, stream.cctx.height)
    usual, last, start, time = 1 / float(stream.guessed_rate or 25), None, None, 0.0
    for frame in container.decode(stream):
        start = (frame.time or 0) if start is None else start
        time = frame.time - start if frame.time is not None else time + usual * (last is not None)
        if last is not None:
            yield last, time
        if frame.is_corrupt:
            raise ValueError("a frame is damaged")
        last = frame
    if last is None:
        raise ValueError("it has no frames")
    end = time + (
        float(last.duration * last.time_base) if last.duration and last.time_base else usual
    )
    yield last, end
    if (stated := stated_duration(container)) > end + max(MISSING_END, 3 * usual) + (start or 0):
        raise ValueError(f"it was cut short, and should be {stated:.1f} s long")


def upright(frame: av.VideoFrame, pixel_shape: float) -> Image.Image:
    image: Image.Image = frame.to_image(width=round(frame.width * pixel_shape))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
