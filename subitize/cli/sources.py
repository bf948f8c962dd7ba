"""The photos and the frames that `subitize count` goes through."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from subitize.counting.pages import moment_name
from subitize.data.folders import is_clip

if TYPE_CHECKING:
    from subitize.counting.photo import Photo
    from subitize.counting.pipeline import Answer, ObjectCountingPipeline, Question


def pictures_in(path: str, every: float) -> Iterator[tuple[str, Photo]]:
    if not is_clip(path):
        yield path, path
        return
    from subitize.video.frames import frames_of

    yield from ((moment_name(path, time), frame) for time, frame in frames_of(path, every))


def named_answers(
    counter: ObjectCountingPipeline,
    question: Question,
    paths: Sequence[str],
    every: float,
    is_done: Callable[[str], bool],
) -> Iterator[tuple[str, Answer | Exception]]:
    """Each picture's name with its answer or its error. A damaged clip ends with its error."""
    waiting: deque[tuple[str, Exception | None]] = deque()

    def pictures() -> Iterator[Photo]:
        for path in paths:
            try:
                for name, picture in pictures_in(path, every):
                    if not is_done(name):
                        waiting.append((name, None))
                        yield picture
            except OSError as error:
                waiting.append((path, error))

    def failures() -> Iterator[tuple[str, Exception]]:
        while waiting and (error := waiting[0][1]):
            yield waiting.popleft()[0], error

    for answer in counter.answers(pictures(), question):
        yield from failures()
        yield waiting.popleft()[0], answer
    yield from failures()
