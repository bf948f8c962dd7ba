"""Points as COCO JSON."""

import json
import tempfile
from typing import TYPE_CHECKING

from subitize.data.folders import identity
from subitize.data.rows import Json

from .base import Writer, points_of

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


class CocoWriter(Writer):
    """Each object is one keypoint and a box of no size. The file is replaced whole, on closing."""

    def _open(self) -> None:
        self.spool = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self.images: dict[str, Json] = {}
        self.categories: dict[str, int] = {}
        self.written = 0
        try:
            earlier = json.loads(self.path.read_bytes()) if self.resumed else {}
            self.images = {
                identity(self._located(image["file_name"])): image
                for image in earlier.get("images", [])
            }
            self.categories = {each["name"]: each["id"] for each in earlier.get("categories", [])}
            for image in self.images.values():
                for prompt in image["counts"]:
                    self._note(image["file_name"], prompt)
        except (ValueError, KeyError, AttributeError) as error:
            raise ValueError(
                f"{self.path} cannot be continued: subitize did not write it."
            ) from error
        self._annotate(earlier.get("annotations", []))
        self.changed = not self.path.exists()

    def _annotate(self, annotations: list[Json]) -> None:
        """In one write, so that an interruption leaves all of a result or none."""
        numbered = enumerate(annotations, self.written + 1)
        text = "".join("," * (n > 1) + json.dumps(each | {"id": n}) for n, each in numbered)
        self.written += len(annotations)
        self.spool.write(text)

    def _write(self, name: str, result: CountResult) -> None:
        points, (width, height) = points_of(result), result.image.size
        new = {"id": len(self.images) + 1, "file_name": name, "width": width, "height": height}
        image = self.images.setdefault(identity(name), new | {"counts": {}})
        category = self.categories.setdefault(result.prompt, len(self.categories) + 1)
        shared = {"image_id": image["id"], "category_id": category, "area": 0, "iscrowd": 0}
        dots = [
            {"bbox": [x, y, 0, 0], "keypoints": [x, y, 2], "num_keypoints": 1} for x, y in points
        ]
        self._annotate([shared | dot for dot in dots])
        image["counts"][result.prompt] = round(result.count, 3)
        self.changed = True

    def close(self) -> None:
        if not self.changed:
            self.spool.close()
            return
        categories = [
            {"id": i, "name": k, "keypoints": ["centre"], "skeleton": []}
            for k, i in self.categories.items()
        ]
        head = {"info": {}, "images": list(self.images.values()), "categories": categories}
        partial = self.path.with_name(f".{self.path.name}.partial")
        with self.spool, partial.open("w", encoding="utf-8") as file:
            file.write(json.dumps(head)[:-1] + ', "annotations": [')
            self.spool.seek(0)
            file.writelines(iter(lambda: self.spool.read(2**20), ""))
            file.write("]}\n")
        partial.replace(self.path)
