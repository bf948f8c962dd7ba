"""The Gradio app: one custom component that is the whole page, and the `/count` endpoint."""

import html
import json
from pathlib import Path

import gradio as gr

from subitize.counting.overlay import PALETTE
from subitize.counting.pipeline import UNNAMED
from subitize.counting.result import CountResult
from subitize.data.folders import PHOTO_SUFFIXES, VIDEO_SUFFIXES, paged
from subitize.data.rows import Json

from . import workspaces
from .actions import Actions
from .service import MODELS, MOST_WAITING, Count, Service, listed
from .uploads import LARGEST_UPLOAD

WEB = Path(__file__).with_name("web")
SCRIPTS = "viewport.js", "editor.js", "list.js", "page.js"
FILE_LIFETIME = 1800  # seconds between Gradio's sweeps of uploads and downloads, and their age


def build(service: Service) -> gr.Blocks:
    settings = {
        "models": MODELS,
        "model": service.default,
        "palette": PALETTE,
        "suffixes": sorted(PHOTO_SUFFIXES | VIDEO_SUFFIXES),
        "largest": LARGEST_UPLOAD,
        "hours": workspaces.LIFETIME_HOURS,
    }
    scripts = [f"const settings = {json.dumps(settings)};"]
    scripts += [(WEB / name).read_text("utf-8") for name in SCRIPTS]
    actions = Actions(service, lambda path: workbench.temp_files.add(path))

    def act(request: Json) -> Json:
        return actions(request)

    def count(
        image: str | None,
        prompt: str = "",
        model: str = service.default,
        examples: list[list[float]] | None = None,
    ) -> Json:
        """Count what the prompt names, or the example boxes and points show, in the image."""
        try:
            if image is None:
                raise ValueError("Add a photo first.")
            if len(pages := paged(image)) > 1:
                raise ValueError(f"This file has {len(pages)} pages. Send them one at a time.")
            prompts = service.checked(model, listed(prompt) or [UNNAMED] * bool(examples))
            return answer_of(service.count(Count(image, model, prompts, (), examples or ())))
        except (TypeError, ValueError) as error:  # Gradio shows a message as HTML
            raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from error

    lifetimes = FILE_LIFETIME, FILE_LIFETIME
    with gr.Blocks(
        title="subitize", analytics_enabled=False, delete_cache=lifetimes, fill_width=True
    ) as page:
        workbench = gr.HTML(
            html_template=(WEB / "page.html").read_text("utf-8"),
            js_on_load="\n".join(scripts),
            server_functions=[act],
            apply_default_css=False,
        )
        inputs = (
            gr.File(visible=False),
            gr.Textbox("", visible=False),
            gr.Textbox(service.default, visible=False),
            gr.JSON(visible=False),
        )
        gr.Button(visible=False).click(count, inputs, gr.JSON(visible=False), api_name="count")
    return page.queue(max_size=MOST_WAITING)


def answer_of(results: list[CountResult]) -> Json:
    """The totals and all objects, with each name's own answer under "results"."""
    parts: list[Json] = []
    for each in results:
        objects = {"points": each.points, "boxes": each.boxes, "scores": each.scores}
        figures = {
            "count": each.count,
            "prompt": each.prompt,
            "range": list(each.range),
            "doubt": each.doubt,
        }
        parts.append(figures | {k: None if v is None else v.tolist() for k, v in objects.items()})
    total: Json = {
        "count": sum(each.count for each in results),
        "prompt": ", ".join(each.prompt for each in results),
        "range": [sum(each.range[end] for each in results) for end in (0, 1)],
        "doubt": max(results, key=lambda each: each.urgency).doubt,
    }
    for key in ("points", "boxes", "scores"):
        total[key] = [row for each in parts for row in each[key]] if results[0].locates else None
    return total | {"results": parts}
