"""Finding the processes that a run has started."""

import contextlib
import signal

import psutil

from support.waiting import until


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def processes_with(*words):
    """Our background processes, found by the arguments that they were started with."""
    found = psutil.process_iter(["cmdline"])
    return [p for p in found if all(w in " ".join(p.info["cmdline"] or ()) for w in words)]


def close_the_laptop(run):
    """End the run's recorder. Until something reads the run, nothing here follows it."""
    for process in until(lambda: processes_with("recorder.process", run.name)):
        process.send_signal(signal.SIGKILL)
    until(lambda: not processes_with("recorder.process", run.name))
