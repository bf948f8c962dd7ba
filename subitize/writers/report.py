"""One HTML page of a run's results, which opens offline."""

import base64
import io
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from subitize.counting.pages import file_and_page, file_and_time

from .base import Writer, replace_whole
from .plots import Series, plot

if TYPE_CHECKING:
    from subitize.counting.result import CountResult

PICTURE_SIDE, QUALITY = 720, 60  # about 50 KB, so that a thousand photos still open


@dataclass
class Total:
    count: float = 0
    low: int = 0
    high: int = 0
    results: int = 0
    doubted: int = 0

    def add(self, result: CountResult) -> None:
        self.count += result.count
        self.low += result.range[0]
        self.high += result.range[1]
        self.results += 1
        self.doubted += bool(result.doubt)


@dataclass(frozen=True)
class Entry:
    name: str
    lines: list[tuple[str, float, tuple[int, int], str | None, dict[str, float]]]
    checked: bool
    urgency: float
    picture: tuple[int, int]  # where its JPEG is in the spool, and its length
    size: tuple[int, int]


class ReportWriter(Writer):
    """`settings` say how the counts were made. The page is written whole, on closing."""

    def __init__(
        self,
        path: str | PathLike[str],
        overwrite: bool = False,
        resume: bool = False,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.settings = {"Date": date.today(), **(settings or {})}
        super().__init__(path, overwrite, resume)

    def _open(self) -> None:
        self.spool = tempfile.TemporaryFile()  # noqa: SIM115
        self.entries: list[Entry] = []
        self.failures: list[tuple[str, str]] = []
        self.waiting: tuple[str, list[CountResult]] = "", []
        self.totals: dict[str, dict[tuple[str, ...], Total]] = defaultdict(
            lambda: defaultdict(Total)
        )
        self.series: dict[str | None, dict[str, Series]] = defaultdict(lambda: defaultdict(list))

    def _write(self, name: str, result: CountResult) -> None:
        if name != self.waiting[0]:
            self._draw()
            self.waiting = name, []
        self.waiting[1].append(result)
        file, time = file_and_time(file_and_page(name)[0])
        self.totals["Name"][result.prompt,].add(result)
        self.totals["Folder"][
            file if time is not None else str(Path(file).parent), result.prompt
        ].add(result)
        for zone, part in result.zones.items():
            self.totals["Zone"][zone, result.prompt].add(part)
        clip, place = (None, len(self.entries) + 1) if time is None else (file, time)
        self.series[clip][result.prompt].append((place, result.count, *result.range))

    def fail(self, name: str, cause: str) -> None:
        self.failures.append((name, cause))

    def _draw(self) -> None:
        from subitize.counting.overlay import picture_of  # it would slow `subitize --help`

        name, results = self.waiting
        if results:
            picture, file = picture_of(results, False, False, PICTURE_SIDE), io.BytesIO()
            picture.save(file, "JPEG", quality=QUALITY)
            place = self.spool.tell(), self.spool.write(file.getvalue())
            lines = [
                (r.prompt, r.count, r.range, r.doubt, {k: z.count for k, z in r.zones.items()})
                for r in results
            ]
            checked = all(each.checked for each in results)
            self.entries.append(
                Entry(
                    name, lines, checked, max(each.urgency for each in results), place, picture.size
                )
            )

    def _pictured(self) -> Iterator[tuple[Entry, str]]:
        for entry in sorted(self.entries, key=lambda each: -each.urgency):
            self.spool.seek(entry.picture[0])
            yield entry, base64.b64encode(self.spool.read(entry.picture[1])).decode()

    def close(self) -> None:
        from jinja2 import Template

        with self.spool:
            self._draw()
            if self.entries:
                text = Path(__file__).with_name("report.html").read_text("utf-8")
                plots = {clip: plot(each, clip is not None) for clip, each in self.series.items()}
                page = Template(text, autoescape=True, trim_blocks=True)
                replace_whole(
                    self.path, page.generate(report=self, plots=plots, pictured=self._pictured())
                )
