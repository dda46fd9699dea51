"""Reads an artifact's file into the form that its viewer takes."""

from __future__ import annotations

import base64
import json
from pathlib import Path
from typing import Any

from ..records.snapshot import Artifact
from .model import ArtifactContent

LARGEST_SHOWN = 20 << 20
_TABLE_ROWS = 5000


def content(artifact: Artifact, path: Path) -> ArtifactContent:
    """Return what the page needs to show an artifact. One that it cannot show has no data."""
    size = path.stat().st_size
    is_shown = artifact.kind != "file" and size <= LARGEST_SHOWN
    data = _parse(artifact.kind, path.read_bytes()) if is_shown else None
    return ArtifactContent(artifact.kind, size, filename(artifact), data)


def filename(artifact: Artifact) -> str:
    """Return a safe name under which to save an artifact."""
    suffix = Path(artifact.path).suffix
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
            table = json.loads(raw)
            return {**table, "rows": table["rows"][:_TABLE_ROWS], "total": len(table["rows"])}
        case _:
            return json.loads(raw)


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
