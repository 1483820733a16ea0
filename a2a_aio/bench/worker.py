"""A process that makes load: jobs on stdin, snapshots on stdout, one JSON line each."""

import asyncio
import gc
import os
import sys
from contextlib import suppress
from time import perf_counter, process_time

import msgspec

from .modes import make_load
from .plan import Job
from .tally import Tally

REPORT_SECONDS = 0.25
_PULSE_SECONDS = 0.02


def _say(line: bytes) -> None:
    try:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()
    except OSError:
        # The command has gone, and its load must not outlive it.
        os._exit(1)


async def _work(job: Job) -> None:
    tally, cpu_before = Tally(job.plan.tick), process_time()

    def report(*, is_final: bool) -> None:
        _say(msgspec.json.encode(tally.snapshot(process_time() - cpu_before, is_final=is_final)))

    load = asyncio.create_task(make_load(job, tally))
    reported = tally.began
    while not load.done():
        before = perf_counter()
        await asyncio.wait([load], timeout=_PULSE_SECONDS)
        now = perf_counter()
        # Whatever kept this timer waiting kept answers waiting too.
        tally.longest_lag = max(tally.longest_lag, now - before - _PULSE_SECONDS)
        if now - reported >= REPORT_SECONDS:
            report(is_final=False)
            reported = now
    await load
    report(is_final=True)


def main() -> None:
    factory = asyncio.new_event_loop
    with suppress(ImportError):
        import uvloop

        factory = uvloop.new_event_loop
    # A pause to collect would be timed as the server's.
    gc.freeze()
    gc.set_threshold(50_000)
    with asyncio.Runner(loop_factory=factory) as runner:
        _say(b"ready")
        for line in sys.stdin.buffer:
            runner.run(_work(msgspec.json.decode(line, type=Job)))


if __name__ == "__main__":
    main()
