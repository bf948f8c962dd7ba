"""Prints a table of timings. DATA holds FSC147/, ShanghaiTech/ and wild/."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import pipeline

import subitize
from subitize.data.readers import read

from .baselines import CrowdCLIPBaseline, QUANetBaseline
from .measure import machine, process, seconds
from .page import page_timings
from .teaching import taught_from

Line = tuple[str, str, str]  # the task, ours, and what it is compared with
OTHER_PROMPTS = ["apples", "birds", "bottles", "cars", "chairs", "coins", "cups", "people", "shoes"]
BARE_IMPORT = "import torch; from transformers import Dinov2Model, PreTrainedModel"


def compared(task: str, ours: float, baseline: float) -> Line:
    return task, f"{ours:.3g} s", f"{baseline:.3g} s, so {baseline / ours:.1f}x"


class Benchmarks:
    def __init__(self, data: Path, scratch: Path, every: int) -> None:
        self.data, self.scratch, self.every = data, scratch, every
        rows = list(read(str(data / "FSC147"), "validation"))
        cases = [(Path(r["image"]["path"]), r["objects"][0]["label"]) for r in rows]
        order = np.argsort([row["objects"][0]["count"] for row in rows], kind="stable")
        self.cases, self.small, dense = (
            cases[::every],
            cases[order[len(order) // 2]],
            cases[order[-1]],
        )
        self.sizes = {"small": self.small, "dense": dense, "12 MP": self.enlarged(4000, 3000)}
        self.counter = subitize.load()
        self.counter(*self.small)

    def enlarged(self, *size: int) -> tuple[Path, str]:
        path = self.scratch / f"{size[0]}.jpg"
        Image.open(self.small[0]).resize((size[0], size[1])).save(path, quality=90)
        return path, self.small[1]

    def quanet(self) -> Iterator[Line]:
        baseline = QUANetBaseline(str(self.counter.device))
        baseline(self.small[0], ["warm-up"])
        times = [
            (seconds(self.counter, p, text), seconds(baseline, p, [text])) for p, text in self.cases
        ]
        yield compared(f"QUANet, mean of {len(times)} FSC-147 photos", *np.mean(times, 0))
        for name, (path, text) in self.sizes.items():
            for prompts in [[text], [text, *OTHER_PROMPTS]][: 1 + (name == "small")]:
                ours = seconds(self.counter, path, prompts, repeats=3)
                task = f"QUANet, {name} photo, {len(prompts)} prompt{'s' * (len(prompts) > 1)}"
                yield compared(task, ours, seconds(baseline, path, prompts))
        quiet = seconds(self.counter, *self.small, repeats=5)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            beside = seconds(self.counter, *self.small, repeats=5)
            busy.kill()
        yield (
            "QUANet, small photo, beside a busy program",
            f"{beside:.3g} s",
            f"alone: {quiet:.3g} s",
        )

    def declip(self) -> Iterator[Line]:
        counter = subitize.load("declip")
        rows = list(read(str(self.data / "ShanghaiTech"), "validation"))[::7]
        paths = [Path(row["image"]["path"]) for row in rows]
        baseline = CrowdCLIPBaseline(counter, paths)
        baseline(paths[-1])
        times = [(seconds(counter, path), seconds(baseline, path)) for path in paths]
        yield compared(f"DE-CLIP, mean of {len(times)} ShanghaiTech photos", *np.mean(times, 0))

    def interfaces(self) -> Iterator[Line]:
        from gradio_client import Client, handle_file

        from subitize import demo

        self.counter.save_pretrained(self.scratch / "package")
        package = pipeline("object-counting", str(self.scratch / "package"), trust_remote_code=True)  # type: ignore[call-overload]
        page = demo.serve(self.counter, prevent_thread_lock=True, quiet=True)
        client = Client(str(page.local_url), verbose=False)

        def api(path: Path, text: str) -> None:
            client.predict(handle_file(path), text, api_name="/count")

        package(*self.cases[0])
        api(*self.cases[0])
        for name, case in self.sizes.items():
            yield f"Exported package, {name} photo", f"{seconds(package, *case):.2f} s", ""
            yield f"Demo API, {name} photo", f"{seconds(api, *case):.2f} s", ""
        yield "Demo API, a new prompt on that photo", f"{seconds(api, case[0], 'things'):.2f} s", ""
        asking, click = page_timings(str(page.local_url), self.scratch / "dots.csv", *case)
        yield "Demo page, a new name on an open 12 MP photo", f"{asking:.2f} s", ""
        yield "Demo page, a click among 2,000 dots on it", f"{click:.3f} s", ""
        page.close(verbose=False)

    def wild(self) -> Iterator[Line]:
        photos = read(str(self.data / "wild"), "validation")
        kinds = [(row["image"]["path"], row["objects"][0]) for row in list(photos)[:: self.every]]
        named = [seconds(self.counter, path, each["label"]) for path, each in kinds]
        shown = [
            seconds(partial(self.counter, path, examples=each["boxes"][:3]))
            for path, each in kinds
            if each["boxes"]
        ]
        for how, times in (("name", named), ("three boxes", shown)):
            figures = f"{np.mean(times):.2f} s, at most {max(times):.1f} s"
            yield f"QUANet, mean of {len(times)} `wild` photos, by {how}", figures, ""
        three = photos.select(range(len(photos) - 3, len(photos)))
        yield (
            "Teaching from three of them",
            f"{seconds(taught_from, self.counter, three):.0f} s",
            "",
        )

    def commands(self) -> Iterator[Line]:
        yield "`subitize --help`", f"{process('-m', 'subitize', '--help', repeats=3)[0]:.2f} s", ""
        bare, _ = process("-c", BARE_IMPORT, repeats=3)
        (folder := self.scratch / "hundred").mkdir()
        for number, (path, _) in enumerate(islice(cycle(self.cases), 100)):
            shutil.copy(path, folder / f"{number}.jpg")
        photos = {
            f"{k} photo": v for k, v in (self.sizes | {"48 MP": self.enlarged(8000, 6000)}).items()
        }
        for name, (path, text) in (photos | {"folder of 100": (folder, self.small[1])}).items():
            repeats = 3 if name == "small photo" else 1
            elapsed, peak = process("-m", "subitize", "count", path, "-p", text, repeats=repeats)
            yield (
                f"Cold `subitize count`, {name}",
                f"{elapsed:.1f} s, {peak:.2f} GB",
                f"a bare import: {bare:.1f} s",
            )

    def throughput(self) -> Iterator[Line]:
        """Photos of one size, as from one camera, decoded from JPEG files."""
        paths = [self.scratch / f"same-{number}.jpg" for number in range(len(self.cases))]
        for (source, _), path in zip(self.cases, paths, strict=True):
            Image.open(source).resize((512, 384)).save(path)
        paths = list(islice(cycle(paths), 512 if torch.cuda.is_available() else 16))
        for name, counter, text in (
            ("QUANet", self.counter, "objects"),
            ("DE-CLIP", subitize.load("declip"), "people"),
        ):
            counter(paths[: len(paths) // 8], text)
            start = time.perf_counter()
            counter(paths, text)
            rate = len(paths) / (time.perf_counter() - start)
            yield f"{name}, a list of {len(paths)} photos of 512 x 384", f"{rate:.3g} a second", ""

    def training(self) -> Iterator[Line]:
        output, batch = self.scratch / "run", 4
        flags = f"--recipe finetune --steps 12 --batch-size {batch} --validations 1 --max-photos 20"
        data = ["--data", self.data / "FSC147", "--output", output, "--validation-photos", 1]
        process("-m", "subitize.training", *flags.split(), *data)
        steps = EventAccumulator(str(output / "logs")).Reload().Scalars("loss/total")[1:]
        rate = batch * (steps[-1].step - steps[0].step) / (steps[-1].wall_time - steps[0].wall_time)
        yield "Fine-tuning", f"{rate:.2f} views a second", ""


def main() -> None:
    parts = ["quanet", "wild", "declip", "interfaces", "commands", "throughput", "training"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--every", type=int, default=1, help="take every n-th photo")
    options = parser.parse_args()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{machine()}, {device}, torch {torch.__version__}\n")
    print("| Task | subitize | Baseline |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks = Benchmarks(options.data, Path(scratch), options.every)
        for part in options.only:
            for line in getattr(benchmarks, part)():
                print(f"| {' | '.join(line)} |", flush=True)


main()
