"""Counts and tracks the people in each clip of a folder, against its true tracks.

Each clip's folder holds clip.mp4, MOTChallenge's gt.txt, and SOURCE.json with a line's crossings.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import subitize
from subitize.video.frames import duration_of, frames_of
from subitize.video.tracks import followed

EVERY, RATE = 0.2, 25  # seconds between the frames that are counted, and the clips' frames a second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--model", default="quanet")
    options = parser.parse_args()
    counter = subitize.load(options.model)
    print("| Clip | MAE | Left to right | Right to left | Seconds for one of the clip |")
    print("|---" * 5 + "|")
    for clip in sorted(options.clips.glob("*/clip.mp4")):
        truth = json.loads(clip.with_name("SOURCE.json").read_bytes())["crossings"]
        people = np.bincount(np.loadtxt(clip.with_name("gt.txt"), delimiter=",")[:, 0].astype(int))
        start = time.perf_counter()
        results = list(counter((frame for _, frame in frames_of(clip, EVERY)), "people"))
        mae = np.mean(
            [abs(r.count - people[1 + round(n * EVERY * RATE)]) for n, r in enumerate(results)]
        )
        crossed = "", ""
        if results[0].locates:
            *_, last = followed(results, truth["line"], EVERY)
            crossed = (
                f"{last.left_to_right} of {truth['to_right']}",
                f"{last.right_to_left} of {truth['to_left']}",
            )
        seconds = (time.perf_counter() - start) / duration_of(clip)
        print(f"| {clip.parent.name} | {mae:.2f} | {' | '.join(crossed)} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
