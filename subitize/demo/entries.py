"""One photo in a visitor's workspace, with what the model found and what the visitor corrected."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from subitize.counting.predictor import Floats
from subitize.counting.result import CountResult

MOST_DOTS = 50_000
MAP_SIDE = 96  # cells of a density map that holds no crowd
type Examples = dict[str, tuple[Entry, list[list[float]]]]  # by name: their photo, and their boxes


class Unloaded(NamedTuple):
    """Stands in for a result's photo, which stays on disk."""

    size: tuple[int, int]


@dataclass(eq=False)
class Entry:
    id: int
    name: str
    path: str
    size: tuple[int, int]
    thumbnail: bytes
    found: dict[str, CountResult] = field(default_factory=dict)
    corrected: dict[str, Floats] = field(default_factory=dict)  # boxes, which no recount replaces
    checked: set[str] = field(default_factory=set)
    examples: Examples = field(default_factory=dict)
    region: Floats | None = None
    error: str | None = None
    due: bool = True  # to be counted
    turn: int = 0  # rises whenever a count that is under way becomes out of date
    before: float | None = None  # its total before the latest teaching

    @property
    def names(self) -> list[str]:
        return list(self.found | self.corrected)

    @property
    def is_checked(self) -> bool:
        return bool(self.names) and self.checked >= set(self.names)

    def outdate(self) -> None:
        """Forget what the model found, but for what a person has vouched for."""
        self.found = {k: each for k, each in self.found.items() if k in self.checked}
        self.error, self.before, self.due, self.turn = None, None, True, self.turn + 1

    def accept(self, results: list[CountResult]) -> None:
        for each in results:
            if each.prompt not in self.checked:
                crowd, *rest = each.found
                found = crowd if crowd.any() else self._no_crowd(), *rest
                self.found[each.prompt] = replace(each, image=self._unloaded(), found=found)  # type: ignore[arg-type]
        self.due = False

    def correct(self, name: str, boxes: list[list[float]] | None) -> None:
        """With no boxes, not even an empty list, go back to the model's."""
        if boxes is None:
            self.corrected.pop(name, None)
            self.due |= name not in self.found
            return
        corners = np.array(boxes, np.float32).reshape(-1, 4)
        if len(corners) > MOST_DOTS or not np.isfinite(corners).all():
            raise ValueError(f"A photo can have up to {MOST_DOTS:,} dots of one name.")
        self.corrected[name] = corners.clip(0, self.size * 2).astype(np.float32)

    def whole(self, name: str) -> CountResult:
        """The result that stands for a name, in all of the photo."""
        if (boxes := self.corrected.get(name)) is not None:
            sure = len(boxes), len(boxes), None, dict[str, float]()
            found = self._no_crowd(), boxes, np.ones(len(boxes), np.float32), sure
            result = CountResult.of(name, self._unloaded(), found, True)
        else:
            result = self.found[name]
        if name not in self.checked:
            return result
        count = round(result.count)
        return replace(result, range=(count, count), doubt=None, checked=True)

    def results(self) -> list[CountResult]:
        wholes = map(self.whole, self.names)
        return [each if self.region is None else each.within(self.region) for each in wholes]

    def _unloaded(self) -> Image.Image:
        return cast(Image.Image, Unloaded(self.size))

    def _no_crowd(self) -> Floats:
        shape = [max(1, round(MAP_SIDE * side / max(self.size))) for side in self.size[::-1]]
        return np.zeros(shape, np.float32)
