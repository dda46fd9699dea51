"""A job whose workers report steps of known times, as a framework's support does."""

REASON = "the loss `<b>dice</b>` is not an average over rows"
TIMED_STEPS = f"""
from jupyter_mltrain.runtime import events, job, throughput
meter = throughput.Throughput(job.Job.current)
for _ in range(2):
    meter.set_split(events.Split.CALL, {REASON!r})
exchange = (0.05, 0.15)[job.replica().index]
for _ in range(3):
    meter.add(320, 0.25, 0.025, exchange, input_is_split=True)
meter.flush()
"""
