"""Follows objects through a clip, and counts those that cross a line."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import cast

import av
import numpy as np
import supervision as sv
from PIL import Image
from trackers import BIoU, ByteTrackTracker

from subitize.counting.result import CountResult

LOST_SECONDS = 1.5  # for which a hidden object keeps its track
TRACKER_RATE = 30  # the tracker counts its buffer in frames of this rate
REACH = 0.3  # of a box's sides: an object moves that much further between sparse frames
type Line = tuple[float, float, float, float]


@dataclass(frozen=True)
class Moment:
    """Left and right are as seen with the line's first point at the top."""

    image: Image.Image
    tracked: sv.Detections
    left_to_right: int
    right_to_left: int


def followed(results: Iterable[CountResult], line: Line, every: float) -> Iterator[Moment]:
    """The tracks and the crossings so far, for the results of frames `every` seconds apart."""
    tracker = ByteTrackTracker(
        lost_track_buffer=round(LOST_SECONDS * TRACKER_RATE),
        frame_rate=1 / every,
        track_activation_threshold=0.4,
        minimum_consecutive_frames=1,
        high_conf_det_threshold=0.4,
        iou=BIoU(buffer_ratio=REACH),
    )
    zone = sv.LineZone(
        sv.Point(*line[:2]),
        sv.Point(*line[2:]),
        [sv.Position.CENTER],
        max_absent_frames=round(LOST_SECONDS / every) + 1,
    )
    for result in results:
        if not touches(line, result.image.size):
            raise ValueError(
                "The line lies outside the clip, which is {} x {}.".format(*result.image.size)
            )
        tracked = tracker.update(result.to_supervision())
        tracked = cast(sv.Detections, tracked[np.asarray(tracked.tracker_id) >= 0])
        zone.trigger(tracked)
        yield Moment(result.image, tracked, zone.in_count, zone.out_count)


def touches(line: Line, size: tuple[int, int]) -> bool:
    ends = np.reshape(line, (2, 2))
    return bool((ends.min(0) < size).all() and (ends.max(0) > 0).all())


def recorded(
    moments: Iterator[Moment], line: Line, every: float, path: str | os.PathLike[str]
) -> Iterator[Moment]:
    """Pass the moments on, and write them as an MP4 clip with their tracks drawn."""
    first, by_track = next(moments), sv.ColorLookup.TRACK
    annotators = sv.TraceAnnotator(color_lookup=by_track), sv.BoxAnnotator(color_lookup=by_track)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("wb") as file, av.open(file, "w", "mp4") as clip:
        stream = clip.add_stream("libx264", Fraction(1 / every).limit_denominator(1000))
        stream.cctx.width, stream.cctx.height = (side + side % 2 for side in first.image.size)
        try:
            for moment in chain([first], moments):
                scene = np.asarray(moment.image)[..., ::-1].copy()
                for annotator in annotators:
                    scene = annotator.annotate(scene, moment.tracked)
                scene = sv.draw_line(
                    scene, sv.Point(*line[:2]), sv.Point(*line[2:]), sv.Color.YELLOW
                )
                text = f"left to right {moment.left_to_right}, right to left {moment.right_to_left}"
                scene = sv.draw_text(
                    scene, text, sv.Point(140, 20), background_color=sv.Color.WHITE
                )
                clip.mux(stream.encode(av.VideoFrame.from_ndarray(scene, "bgr24")))
                yield moment
        finally:
            clip.mux(stream.encode())
