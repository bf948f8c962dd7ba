"""Objects as COCO JSON."""

import json
import tempfile
from itertools import chain
from typing import TYPE_CHECKING

from subitize.data.folders import identity
from subitize.data.rows import Json

from .base import Writer, objects_of, replace_whole

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


class CocoWriter(Writer):
    """Each object has a box, a score and one keypoint. The file is replaced whole, on closing."""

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
        objects, (width, height) = objects_of(result), result.image.size
        new = {"id": len(self.images) + 1, "file_name": name, "width": width, "height": height}
        image = self.images.setdefault(identity(name), new | {"counts": {}})
        category = self.categories.setdefault(result.prompt, len(self.categories) + 1)
        shared = {
            "image_id": image["id"],
            "category_id": category,
            "iscrowd": 0,
            "num_keypoints": 1,
        }
        annotations = []
        for x, y, left, top, right, bottom, score in objects:
            box = [left, top, round(right - left, 1), round(bottom - top, 1)]
            own = {"bbox": box, "area": round(box[2] * box[3], 1), "keypoints": [x, y, 2]}
            annotations.append(shared | own | {"score": score})
        self._annotate(annotations)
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
        with self.spool:
            self.spool.seek(0)
            rest = iter(lambda: self.spool.read(2**20), "")
            replace_whole(
                self.path, chain([json.dumps(head)[:-1], ', "annotations": ['], rest, "]}\n")
            )
