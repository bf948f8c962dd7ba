"""The page's layout, and what its controls do."""

import html
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypedDict

import gradio as gr
from gradio.processing_utils import save_bytes_to_cache
from natsort import natsorted
from pillow_heif import register_heif_opener

from subitize.data.folders import PHOTO_SUFFIXES, paged
from subitize.writers.forms import csv_bytes
from subitize.writers.tables import CountsWriter, PointsWriter

from .service import MODELS, Service, listed

EXAMPLES = Path(__file__).parent.parent / "examples"
CREDITS = "Coins: Brooklyn Museum, no known copyright restrictions. The balls are drawn."
QUEUE_LENGTH = 32
MOST_FILES = 500
FILE_LIFETIME = 1800  # seconds for which uploads and results stay on disk
CSS = """
#count input, #count textarea { font-size: 2rem; font-weight: 700; line-height: 1.2; }
#credits p { font-size: 0.75rem; opacity: 0.7; }
.gradio-container { max-width: 1280px !important; margin: auto; }
"""


class Listening(TypedDict, total=False):
    concurrency_id: str
    queue: bool
    api_visibility: Literal["private"]
    show_progress: Literal["hidden"]


# One queue for everything that counts: the models run one request at a time.
COUNTING: Listening = {"concurrency_id": "model", "api_visibility": "private"}
INSTANT: Listening = {"queue": False, "api_visibility": "private", "show_progress": "hidden"}


@contextmanager
def shown_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # Gradio shows a message as HTML
        raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from error


def offered(button: gr.DownloadButton, name: str, rows: Iterable[Iterable[object]]) -> object:
    """Put a table where Gradio serves it, and later deletes it."""
    path = save_bytes_to_cache(csv_bytes(rows), name, button.GRADIO_CACHE)
    button.temp_files.add(path)
    return gr.update(value=path, visible=True)


def question(service: Service) -> tuple[gr.Textbox, gr.Radio, gr.Textbox]:
    """The controls for the prompts, the model and what to leave out."""
    prompt = gr.Textbox(label="What to count", placeholder="apples, or apples, pears", max_lines=1)
    model = gr.Radio([(v, k) for k, v in MODELS.items()], value=service.default, label="Model")
    with gr.Accordion("Leave something out", open=False):
        exclude = gr.Textbox(label="What not to count", placeholder="oranges", max_lines=1)
    return prompt, model, exclude


def photo_tab(service: Service) -> None:
    with gr.Row():
        with gr.Column(scale=2):
            # image_mode=None hands over the file itself, as the library would get it.
            photo = gr.Image(
                label="Photo", type="filepath", image_mode=None, height=240, elem_id="photo"
            )
            asked = question(service)
            button = gr.Button("Count", variant="primary")
            examples = gr.Examples(
                [[str(EXAMPLES / "coins.png"), "coins"], [str(EXAMPLES / "balls.jpg"), "balls"]],
                [photo, asked[0]],
                example_labels=["coins", "balls"],
                api_visibility="private",
            )
            gr.Markdown(CREDITS, elem_id="credits")
        with gr.Column(scale=3):
            number = gr.Textbox(label="Count", interactive=False, elem_id="count")
            shown = gr.Dropdown(
                label="Show", visible=False, allow_custom_value=True, elem_id="shown"
            )
            overlay = gr.Image(
                label="Where",
                format="jpeg",
                interactive=False,
                buttons=["download", "fullscreen"],
                elem_id="overlay",
            )
            with gr.Row():
                counts = gr.DownloadButton("Counts (CSV)", visible=False, size="md")
                points = gr.DownloadButton("Points (CSV)", visible=False, size="md")

    def show(path: str | None, prompt: str, model: str, exclude: str) -> tuple[object, ...]:
        with shown_errors():
            results = service.count(path, model, listed(prompt), listed(exclude))
        name, several = Path(path or "").name, len(results) > 1
        table = [row for result in results for row in CountsWriter.rows_of(name, result)]
        dots: object = gr.update(visible=False)
        if results[0].locates:
            rows = [row for result in results for row in PointsWriter.rows_of(name, result)]
            dots = offered(points, "points.csv", [PointsWriter.columns, *rows])
        return (
            ", ".join(f"{r.count:,.0f} {r.prompt if several else ''}".strip() for r in results),
            gr.update(
                choices=[r.prompt for r in results], value=results[0].prompt, visible=several
            ),
            results[0].overlay(),
            offered(counts, "counts.csv", [CountsWriter.columns, *table]),
            dots,
        )

    def switch(chosen: str, path: str | None, prompt: str, model: str, exclude: str) -> object:
        """The names are asked together again, or the picture would not be that of the count."""
        with shown_errors():
            prompts = list(dict.fromkeys([*listed(prompt), chosen]))
            results = service.count(path, model, prompts, listed(exclude))
        return results[prompts.index(chosen)].overlay()

    def count(image: str | None, prompt: str, model: str = service.default) -> dict[str, object]:
        """Count what the prompt names in the image. Points are x, y in the upright image."""
        with shown_errors():
            (result,) = service.count(image, model, [prompt] if prompt else [])
        found = None if result.points is None else result.points.tolist()
        return {"count": result.count, "prompt": result.prompt, "points": found}

    inputs, outputs = [photo, *asked], [number, shown, overlay, counts, points]
    hidden = gr.update(visible=False)
    examples.load_input_event.then(lambda: ("quanet", ""), None, asked[1:], **INSTANT).then(
        show, inputs, outputs, **COUNTING
    )
    gr.on(
        [button.click, asked[0].submit, asked[2].submit],
        show,
        inputs,
        outputs,
        show_progress_on=overlay,
        **COUNTING,
    )
    shown.input(switch, [shown, *inputs], overlay, **COUNTING)
    photo.input(lambda: (None, hidden, None, hidden, hidden), None, outputs, **INSTANT)
    gr.Button(visible=False).click(
        count, inputs[:3], gr.JSON(visible=False), api_name="count", concurrency_id="model"
    )


def folder_tab(service: Service) -> None:
    with gr.Row():
        with gr.Column(scale=2):
            files = gr.File(
                label="Folder of photos", file_count="directory", height=300, elem_id="folder"
            )
            asked = question(service)
            button = gr.Button("Count all", variant="primary")
        with gr.Column(scale=3):
            headers = ["Photo", "Prompt", "Count", "Problem"]
            table = gr.Dataframe(headers=headers, interactive=False, wrap=True, elem_id="table")
            counts = gr.DownloadButton("Counts (CSV)", visible=False, size="md")

    def count_all(
        paths: list[str] | None,
        prompt: str,
        model: str,
        exclude: str,
        progress: gr.Progress = gr.Progress(),  # noqa: B008
    ) -> tuple[object, object]:
        photos = [p for p in map(Path, paths or []) if p.suffix.lower() in PHOTO_SUFFIXES]
        photos = natsorted((p for p in photos if not p.name.startswith(".")), lambda p: p.name)
        photos = [Path(page) for photo in photos for page in paged(photo)]
        with shown_errors():
            if not 0 < len(photos) <= MOST_FILES:
                raise ValueError(f"Add a folder of 1 to {MOST_FILES} photos.")
            answers = service.count_all([*map(str, photos)], model, listed(prompt), listed(exclude))
        shown: list[list[object]] = []
        rows: list[Sequence[object]] = [CountsWriter.columns]
        for photo, answer in zip(progress.tqdm(photos, unit="photos"), answers, strict=False):
            if isinstance(answer, Exception):
                shown.append([photo.name, "", "", str(answer)])
            else:
                shown += [[photo.name, each.prompt, round(each.count), ""] for each in answer]
                rows += [row for each in answer for row in CountsWriter.rows_of(photo.name, each)]
        return shown, offered(counts, "counts.csv", rows)

    gr.on(
        [button.click, asked[0].submit],
        count_all,
        [files, *asked],
        [table, counts],
        show_progress_on=table,
        **COUNTING,
    )


def build(service: Service) -> gr.Blocks:
    register_heif_opener()  # Gradio opens an upload before the counter does
    with gr.Blocks(
        title="subitize", analytics_enabled=False, delete_cache=(FILE_LIFETIME, FILE_LIFETIME)
    ) as page:
        gr.Markdown("# subitize\nAdd a photo, name what to count, and see where each one is.")
        with gr.Tab("One photo"):
            photo_tab(service)
        with gr.Tab("A folder"):
            folder_tab(service)
    return page.queue(max_size=QUEUE_LENGTH)
