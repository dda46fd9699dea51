"""The cost of a job for each variable that it reads and assigns. `make bench` runs this."""

from __future__ import annotations

from measuring import SETUP, compare, empty_home, kernel, report, timed

FEW, MANY = 500, 5000
MEMORY = "import psutil; result = psutil.Process().memory_info().rss"


def job_over(count: int) -> tuple[float, float]:
    """Return the seconds of a job with this many inputs and outputs, and the kernel's growth."""
    with kernel() as run:
        run(SETUP)
        run("%%tfjob --framework none\npass")
        run(f"globals().update({{f'v{{i}}': [i] for i in range({count})}})")
        before = run(MEMORY)
        lines = "\n".join(f"w{i} = v{i} + [1]" for i in range(count))
        seconds = timed(run, f"%%tfjob --framework none\n{lines}")
        return seconds, run(MEMORY) - before


def main() -> None:
    with empty_home():
        results = {count: job_over(count) for count in (FEW, MANY)}
    for count, (seconds, growth) in results.items():
        report(
            f"{count:,} variables, for which the kernel grows by {growth / 1e6:.0f} MB", [seconds]
        )
    for position, title in enumerate(("time", "memory")):
        compare(
            f"{title} for {MANY // FEW} times as many",
            results[MANY][position],
            results[FEW][position],
        )


if __name__ == "__main__":
    main()
