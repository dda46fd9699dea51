"""An artifact's file, in the form that its viewer takes."""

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
    size = path.stat().st_size
    shown = artifact.kind != "file" and size <= LARGEST_SHOWN
    data = _data(artifact.kind, path.read_bytes()) if shown else None
    return ArtifactContent(artifact.kind, size, filename(artifact), data)


def filename(artifact: Artifact) -> str:
    suffix = Path(artifact.path).suffix
    stem = "".join(c if c.isalnum() or c in " ._-" else "-" for c in artifact.name).strip(".-")
    return (stem or "artifact").removesuffix(suffix) + suffix


def data_url(data: bytes, media_type: str = "application/octet-stream") -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _data(kind: str, raw: bytes) -> Any:
    match kind:
        case "image":
            return data_url(raw, "image/png")
        case "html":
            return raw.decode(errors="replace")  # the page puts it in a sandbox
        case "markdown":
            return _markdown(raw.decode(errors="replace"))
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


def _markdown(text: str) -> str:
    """HTML that is safe in the page itself: tags stay text, and no image is fetched."""
    from markdown_it import MarkdownIt

    def link(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> Any:
        tokens[index].attrs.update(target="_blank", rel="noopener noreferrer")
        return renderer.renderToken(tokens, index, options, env)

    parser = MarkdownIt("js-default").disable("image")
    parser.add_render_rule("link_open", link)
    html: str = parser.render(text)
    return html
