"""Dates the HTML form of a run, which may be looked at long after its kernel has gone."""

from __future__ import annotations

import datetime
from html import escape
from typing import Any

from ..monitor.live import MIME_TYPE


def dated_html(forms: dict[str, Any]) -> str:
    """Return an output's HTML. If the run has not ended, add the time and how to attach."""
    html: str = forms["text/html"]
    view = forms[MIME_TYPE]
    if view["status"].is_final:
        return html
    now = datetime.datetime.now().astimezone()
    return (
        f'{html}<p style="margin:4px 0;font-size:13px">This is how it was last seen, on '
        f"{now:%Y-%m-%d at %H:%M:%S %Z}. <code>%mltrain attach {escape(view['name'])}</code> "
        "shows it as it is now.</p>"
    )
