"""Words the alert about a run's end, and sends alerts with Apprise."""

from __future__ import annotations

from ..monitor.live import LiveRun
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime.events import Status
from ..views import run_rows, wording

_MOST_METRICS = 20


class NotAccepted(Exception):
    """The service has not taken an alert. Apprise's own words could quote the URL."""


def send(url: str, title: str, text: str, *, is_bad_news: bool) -> None:
    """Send one alert, or raise."""
    import apprise

    kind = apprise.NotifyType.FAILURE if is_bad_news else apprise.NotifyType.SUCCESS
    service = apprise.Apprise(url)
    if not service.notify(text, title, kind, body_format=apprise.NotifyFormat.TEXT):
        raise NotAccepted("the service could not be reached, or refused it.")


def send_ending(url: str, run: LiveRun) -> None:
    """Tell how a run has ended, with the cause and the metrics."""
    state = run.snapshot()
    title = f"{run.name} {state.status.lower()} after {wording.duration(state.elapsed)}"
    lines = [run.record.description, *_causes(state), *_results(run, state)]
    lines.append(f"`mltrain show {run.name}` has the rest.")
    is_bad_news = state.status is not Status.SUCCEEDED
    send(url, title, "\n".join(filter(None, lines)), is_bad_news=is_bad_news)


def _causes(state: Snapshot) -> list[str]:
    """Return why the run has failed, and then its other findings."""
    failure = state.failure
    lines = [failure.message, failure.hint] if failure else []
    others = [each.message for each in state.findings if not (failure and failure.quotes(each))]
    return lines + [f"Note: {message}" for message in others[: wording.MOST_LISTED]]


def _results(run: LiveRun, state: Snapshot) -> list[str]:
    lines = []
    if isinstance(state, SearchSnapshot):
        lines.append(wording.search_progress(state))
        if state.best:
            lines.append(f"Best: {wording.best(state)}")
    if isinstance(state, PipelineSnapshot):
        lines.append(wording.pipeline_progress(state))
    metrics = list(run_rows.last_metrics(run.folder, state).items())
    lines += [f"{name}: {wording.number(value)}" for name, value in metrics[:_MOST_METRICS]]
    return lines
