"""What the page can ask the server to do with its visitor's workspace."""

import secrets
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from gradio.utils import get_upload_folder, is_in_or_equal

from subitize.counting.examples import corners_of, shares_of
from subitize.counting.photo import open_photo
from subitize.counting.pipeline import UNNAMED
from subitize.counting.region import polygon_of
from subitize.counting.result import CountResult, Results
from subitize.data.rows import Json

from .downloads import is_taught, write_download
from .entries import Entry
from .service import MOST_PROMPTS, Count, Service, Teach, cause_of, listed
from .uploads import add_file, jpeg_of
from .views import address_of, detail_of, plots_of, row_of, state_of
from .workspaces import Workspace, Workspaces

EXAMPLES = Path(__file__).parent.parent / "examples"
EXAMPLE_FILES = {"coins": "coins.png", "balls": "balls.jpg"}
LARGEST_PICTURE = 4096
EXPIRED = "This workspace has expired, and its photos were deleted. Add them again."


class Actions:
    """Each public method takes a workspace and the page's arguments, and returns JSON.

    A workspace is locked only while it changes, never while a model runs.
    """

    def __init__(self, service: Service, offer: Callable[[str], None]) -> None:
        """`offer` tells Gradio of a file that it serves, and later deletes."""
        self._service, self._offer, self._workspaces = service, offer, Workspaces()

    def __call__(self, request: Json) -> Json:
        name, token = str(request.pop("action")), request.pop("token", None)
        try:
            if (workspace := self._workspaces.get(token)) is None:
                if token or name not in ("add", "ask", "sample"):
                    return {"error": EXPIRED, "expired": True}
                workspace = self._workspaces.create(self._service.default)
            if name.startswith("_") or not hasattr(self, name):
                raise ValueError("There is no such action.")
            return {"token": workspace.token} | (getattr(self, name)(workspace, **request) or {})
        except (OSError, ValueError) as error:
            return {"error": cause_of(error), "token": workspace and workspace.token}

    def state(self, workspace: Workspace, known: list[int]) -> Json:
        with workspace.lock:
            return state_of(workspace, known)

    def add(self, workspace: Workspace, path: str, name: str) -> None:
        if not is_in_or_equal(path, get_upload_folder()) or not Path(path).is_file():
            raise ValueError("The upload has expired. Add the file again.")
        add_file(workspace, Path(path), name[-300:])

    def sample(self, workspace: Workspace, name: str) -> Json:
        file = EXAMPLE_FILES[name]
        add_file(workspace, EXAMPLES / file, file)
        if not workspace.names or all(
            e.name in EXAMPLE_FILES.values() for e in workspace.entries.values()
        ):
            self.ask(workspace, name, "", "quanet")  # a visitor's own counts are not set aside
        return {
            "id": next(
                e.id for e in reversed(workspace.entries.values()) if e.name.startswith(name)
            )
        }

    def remove(self, workspace: Workspace, photo: int | None) -> None:
        """One photo, or with None the whole workspace."""
        if photo is None:
            return self._workspaces.delete(workspace)
        with workspace.lock:
            return workspace.remove(workspace.entry(photo))

    def ask(self, workspace: Workspace, prompt: str, exclude: str, model: str) -> None:
        with workspace.lock:
            before = workspace.names, workspace.exclude, workspace.model
        try:
            names = self._service.checked(model, listed(prompt), listed(exclude))
        except ValueError:
            with workspace.lock:  # so that no answer stands beside a question that has none
                workspace.names = []
                workspace.outdate()
            raise
        with workspace.lock:
            workspace.names, workspace.exclude, workspace.model = names, listed(exclude), model
            failed = any(each.error for each in workspace.entries.values())
            if failed or before != (names, workspace.exclude, model):
                workspace.outdate()

    def mark(
        self, workspace: Workspace, photo: int, name: str, box: list[float] | None, everywhere: bool
    ) -> None:
        """Add an example of a name, or with no box remove all examples."""
        with workspace.lock:
            entry, name = workspace.entry(photo), name or UNNAMED
            if box is None:
                workspace.examples.clear()
                for each in workspace.entries.values():
                    each.examples.clear()
                return workspace.outdate()
            shown, boxes = (workspace.examples | entry.examples).get(name, (entry, []))
            boxes = [*boxes, box] if shown is entry else [box]
            shares_of(corners_of(boxes), entry.size)
            self._service.counter(workspace.model).question(name, examples=boxes)
            workspace.names = workspace.names or [name]
            entry.examples.pop(name, None)
            (workspace if everywhere else entry).examples[name] = entry, boxes
            return (workspace if everywhere else entry).outdate()

    def outline(
        self, workspace: Workspace, photo: int, corners: list[float] | None, everywhere: bool
    ) -> None:
        """Set the region. In photos of another size it covers the same share."""
        with workspace.lock:
            entry, polygon = (
                workspace.entry(photo),
                None if corners is None else polygon_of(corners),
            )
            for each in workspace.entries.values() if everywhere else [entry]:
                scale = np.float32(each.size) / np.float32(entry.size)
                each.region = None if polygon is None else polygon.clip(0, entry.size) * scale

    def count(self, workspace: Workspace, photo: int) -> Json:
        with workspace.lock:
            entry = workspace.entry(photo)
            turn, jobs = entry.turn, self._jobs(workspace, entry)
        results, failure = list[CountResult](), None
        try:
            results = [each for job in jobs for each in self._service.count(job)]
        except ValueError as error:
            failure = str(error)
        with workspace.lock:
            if entry.turn == turn and workspace.names:
                order = [*workspace.names, *entry.found]
                entry.accept(sorted(results, key=lambda each: order.index(each.prompt)))
                entry.error = failure
            return {"row": row_of(entry)}

    @staticmethod
    def _jobs(workspace: Workspace, entry: Entry) -> list[Count]:
        """A name with examples is counted by itself, and the others together."""
        if set(workspace.names) <= entry.checked:
            return []
        model = workspace.taught if workspace.taught and is_taught(workspace) else workspace.model
        examples = workspace.examples | entry.examples if workspace.model == "quanet" else {}
        plain = Count(
            entry.path, model, [k for k in workspace.names if k not in examples], workspace.exclude
        )
        return [plain] * bool(plain.prompts) + [
            replace(plain, prompts=[name], examples=boxes, example_path=shown.path)
            for name, (shown, boxes) in examples.items()
            if name in workspace.names
        ]

    def detail(self, workspace: Workspace, photo: int) -> Json:
        with workspace.lock:
            return detail_of(workspace, workspace.entry(photo))

    def picture(self, workspace: Workspace, photo: int, side: int, drawn: bool = False) -> Json:
        """The photo or, `drawn`, its overlay: for results that have a density and no dots."""
        with workspace.lock:
            entry = workspace.entry(photo)
            results = [each for each in entry.results() if drawn and not each.locates]
        image = open_photo(entry.path)
        if results:
            image = Results([replace(results[0], image=image)]).overlay()
        return {"picture": address_of(jpeg_of(image, min(side, LARGEST_PICTURE)))}

    def correct(
        self, workspace: Workspace, photo: int, dots: dict[str, list[list[float]] | None]
    ) -> Json:
        with workspace.lock:
            entry = workspace.entry(photo)
            if len(entry.corrected | dots) > MOST_PROMPTS:
                raise ValueError(f"A photo can have dots of up to {MOST_PROMPTS} names.")
            for name, boxes in dots.items():
                entry.correct(name, boxes)
            return {"row": row_of(entry)}

    def check(self, workspace: Workspace, photo: int, checked: bool) -> Json:
        with workspace.lock:
            entry = workspace.entry(photo)
            entry.checked = set(entry.names) if checked else set()
            return {"row": row_of(entry)}

    def teach(self, workspace: Workspace) -> None:
        with workspace.lock:
            photos = [(e.path, e.results()) for e in workspace.entries.values() if e.is_checked]
        if not photos:
            raise ValueError("Correct a photo and mark it as checked first. Three are best.")
        folder = workspace.new_folder()
        lesson = self._service.teach(Teach(photos, folder))
        with workspace.lock:
            if workspace.taught:
                shutil.rmtree(workspace.taught, ignore_errors=True)
            workspace.taught, workspace.lesson, workspace.model = folder, lesson, "quanet"
            workspace.examples.clear()  # the lesson has better ones
            for entry in workspace.entries.values():
                total = sum(each.count for each in entry.results()) if entry.names else None
                entry.examples.clear()
                entry.outdate()
                entry.before = None if entry.is_checked else total

    def plots(self, workspace: Workspace) -> Json:
        with workspace.lock:
            return {"plots": plots_of(workspace)}

    def download(self, workspace: Workspace, kind: str) -> Json:
        """The file gets a folder in Gradio's cache whose name cannot be guessed."""
        Path(get_upload_folder()).mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=secrets.token_hex(), dir=get_upload_folder())
        self._offer(path := str(write_download(workspace, kind, Path(folder))))
        return {"path": path}
