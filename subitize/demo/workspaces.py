"""Each visitor's photos and question, which only their secret token reaches."""

import secrets
import shutil
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from subitize.counting.pages import file_and_page

from .entries import Entry, Examples

LIFETIME_HOURS = 24  # after the last use
SWEEP_SECONDS = 600
MOST_WORKSPACES = 200


@dataclass(eq=False)
class Workspace:
    token: str
    folder: Path
    model: str
    entries: dict[int, Entry] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    examples: Examples = field(default_factory=dict)  # for every photo
    taught: Path | None = None
    lesson: str | None = None
    bytes: int = 0
    used: float = field(default_factory=time.monotonic)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def entry(self, number: int) -> Entry:
        if number not in self.entries:
            raise ValueError("That photo is no longer in the workspace.")
        return self.entries[number]

    def outdate(self) -> None:
        for entry in self.entries.values():
            entry.outdate()

    def remove(self, entry: Entry) -> None:
        """Its file goes with its last page, and its examples no longer steer other photos."""
        del self.entries[entry.id]
        file = Path(file_and_page(entry.path)[0])
        if not any(each.path.startswith(str(file)) for each in self.entries.values()):
            self.bytes -= file.stat().st_size
            file.unlink()
        owners: list[Workspace | Entry] = [self, *self.entries.values()]
        for owner in owners:
            for name in [name for name, (shown, _) in owner.examples.items() if shown is entry]:
                del owner.examples[name]
                owner.outdate()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))


class Workspaces:
    def __init__(self) -> None:
        self.root = tempfile.TemporaryDirectory(prefix="subitize-")  # deleted when the server ends
        self.all: dict[str, Workspace] = {}
        self.lock = threading.Lock()
        threading.Thread(target=self._sweep_forever, daemon=True).start()

    def get(self, token: str | None) -> Workspace | None:
        self.sweep()
        if workspace := self.all.get(token or ""):
            workspace.used = time.monotonic()
        return workspace

    def create(self, model: str) -> Workspace:
        with self.lock:
            if len(self.all) >= MOST_WORKSPACES:
                empty = [each for each in self.all.values() if not each.entries]
                if not empty:
                    raise ValueError("The server has no room for another visitor. Try again later.")
                self.delete(min(empty, key=lambda each: each.used))
            folder = Path(tempfile.mkdtemp(dir=self.root.name))
            workspace = Workspace(secrets.token_urlsafe(), folder, model)
            self.all[workspace.token] = workspace
        return workspace

    def delete(self, workspace: Workspace) -> None:
        self.all.pop(workspace.token, None)
        shutil.rmtree(workspace.folder, ignore_errors=True)

    def sweep(self) -> None:
        for each in list(self.all.values()):
            if time.monotonic() - each.used > 3600 * LIFETIME_HOURS:
                self.delete(each)

    def _sweep_forever(self) -> None:
        while True:
            time.sleep(SWEEP_SECONDS)
            self.sweep()
