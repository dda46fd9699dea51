"""Reads an artifact's file into the form that its viewer takes."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..records.snapshot import Artifact
from . import table
from .model import ArtifactContent, ImageSeries

LARGEST_SHOWN = 20 << 20
_TABLE_ROWS = 5000
_LARGEST_EXACT = 2**53  # of the whole numbers in JavaScript
TABULAR = ("table", "confusion-matrix", "roc")


def content(artifact: Artifact, path: Path) -> ArtifactContent:
    """Return what the page needs to show an artifact. One that it cannot show has no data."""
    size = path.stat().st_size
    is_shown = artifact.kind != "file" and size <= LARGEST_SHOWN
    data = _parse(artifact.kind, path.read_bytes()) if is_shown else None
    return ArtifactContent(artifact.kind, size, filename(artifact), data)


def one_image(artifact: Artifact, step: int, path: Path | None) -> ArtifactContent:
    """Return the steps of a series of images, with the image of one of them."""
    steps = list(artifact.steps or ())
    return _images(artifact, steps, {step: path} if path else {})


def all_images(artifact: Artifact, paths: Mapping[int, Path]) -> ArtifactContent:
    """Return a whole series of images. Of one that is too large, steps are chosen evenly."""
    size = sum(path.stat().st_size for path in paths.values())
    steps = sorted(list(paths)[:: -max(math.ceil(size / LARGEST_SHOWN), 1)])
    return _images(artifact, steps, {step: paths[step] for step in steps})


def _images(artifact: Artifact, steps: list[int], paths: Mapping[int, Path]) -> ArtifactContent:
    sizes = {step: path.stat().st_size for step, path in paths.items()}
    shown = [step for step, size in sizes.items() if size <= LARGEST_SHOWN]
    urls = {str(step): data_url(paths[step].read_bytes(), "image/png") for step in shown}
    data = vars(ImageSeries(steps, len(artifact.steps or ()), urls))
    return ArtifactContent(artifact.kind, sum(sizes.values()), filename(artifact), data)


def as_csv(kind: str, path: Path) -> str:
    """Return all of an artifact whose kind is `TABULAR`."""
    data = json.loads(path.read_bytes())
    match kind:
        case "confusion-matrix":
            labels = data["labels"]
            rows = [[label, *row] for label, row in zip(labels, data["matrix"], strict=True)]
            return table.csv_text([["true \\ predicted", *labels], *rows])
        case "roc":
            return table.csv_text([["fpr", "tpr"], *zip(data["fpr"], data["tpr"], strict=True)])
        case _:
            return table.csv_text([data["columns"], *data["rows"]])


def filename(artifact: Artifact, suffix: str | None = None) -> str:
    """Return a safe name under which to save an artifact."""
    suffix = suffix or Path(artifact.path).suffix
    characters = (char if char.isalnum() or char in " ._-" else "-" for char in artifact.name)
    stem = "".join(characters).strip(".-") or "artifact"
    return stem.removesuffix(suffix) + suffix


def data_url(data: bytes, media_type: str = "application/octet-stream") -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _parse(kind: str, raw: bytes) -> Any:
    """Return a file's content as the viewer for its kind takes it."""
    match kind:
        case "image":
            return data_url(raw, "image/png")
        case "html":
            return raw.decode(errors="replace")  # the page puts it in a sandbox
        case "markdown":
            return _render_markdown(raw.decode(errors="replace"))
        case "notebook":  # Jupyter would sign one whose cells claim to be trusted
            notebook = json.loads(raw)
            for cell in notebook["cells"]:
                cell["metadata"].pop("trusted", None)
            return notebook
        case "table":
            data = json.loads(raw, parse_int=_exact)
            return {**data, "rows": data["rows"][:_TABLE_ROWS], "total": len(data["rows"])}
        case "confusion-matrix":
            return json.loads(raw, parse_int=_exact)
        case _:
            return json.loads(raw)


def _exact(digits: str) -> int | str:
    """Return a whole number, as text if JavaScript would round it."""
    return int(digits) if len(digits) < 20 and abs(int(digits)) < _LARGEST_EXACT else digits


def _render_markdown(text: str) -> str:
    """Return HTML that is safe in the page itself: tags stay text, and no image is fetched."""
    from markdown_it import MarkdownIt

    def open_in_new_tab(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> Any:
        tokens[index].attrs.update(target="_blank", rel="noopener noreferrer")
        return renderer.renderToken(tokens, index, options, env)

    parser = MarkdownIt("js-default").disable("image")
    parser.add_render_rule("link_open", open_in_new_tab)
    html: str = parser.render(text)
    return html
