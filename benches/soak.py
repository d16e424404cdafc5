"""Prints a sidecar's resident megabytes at each tenth of a long job. It reads them from Linux's /proc."""

import argparse
import asyncio
import itertools
import time
from collections.abc import Callable
from pathlib import Path

from duplexd import Call, Sidecar
from duplexd.call import Asr

from .serving import chunks, serving

SAMPLE = chunks("samples/booking.wav")
Progress = Callable[[float], None]


async def call(sidecar: Sidecar, asr: Asr, count: int, gap_s: float, progress: Progress = lambda _: None) -> None:
    """It keeps 20 chunks ahead of the decisions, or with a gap between chunks, one."""
    line, audio = Call(16_000, sidecar, asr=asr), itertools.islice(itertools.cycle(SAMPLE), count)
    for chunk in itertools.islice(audio, 1 if gap_s else 20):
        line.send_audio(chunk)
    async for decision in line.decisions():
        progress(decision.audio_ms / 160 / count)
        if asr == "client" and decision.state == "nonidle":
            line.send_transcript("table", final=True)
        await asyncio.sleep(gap_s)
        if chunk := next(audio, b""):
            line.send_audio(chunk)
        else:
            line.close()


async def soak(sidecar: Sidecar, progress: Progress) -> None:
    """30 minutes of 20 live calls at a time, 4 of them with Whisper."""
    start = time.monotonic()

    async def caller(index: int) -> None:
        while time.monotonic() - start < 1800:
            await call(sidecar, "builtin" if index < 4 else "client", 100 + 13 * index, 0.158)
            progress((time.monotonic() - start) / 1800)

    await asyncio.gather(*map(caller, range(20)))


async def churn(sidecar: Sidecar, progress: Progress) -> None:
    """10,000 calls, each on its own connection and closed in mid-turn."""
    for done in range(10, 10_001, 10):
        await asyncio.gather(*(call(sidecar, "client", 8, 0) for _ in range(10)))
        progress(done / 10_000)


async def long(sidecar: Sidecar, progress: Progress) -> None:
    """One call of 10 hours, as fast as it will go."""
    await call(sidecar, "client", 225_000, 0, progress)


def main() -> None:
    jobs = {job.__name__: job for job in (soak, churn, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    job, shown = parser.parse_args().job, 0
    with serving("--threads=1", *([] if job == "soak" else ["--asr=client"])) as server:

        def progress(share: float) -> None:
            nonlocal shown
            if shown < min(int(10 * share), 10):
                shown += 1
                print(round(int(Path(f"/proc/{server['pid']}/statm").read_text().split()[1]) * 4096 / 1e6), flush=True)

        asyncio.run(jobs[job](Sidecar(server["grpc"]), progress))


if __name__ == "__main__":
    main()
