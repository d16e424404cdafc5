"""Times each interface, from handing it a chunk to its news of the turn that this starts or ends."""

import asyncio
import base64
import json
import statistics
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import numpy as np
import websockets
from livekit import rtc
from livekit.agents import AgentSession, stt
from livekit.agents.voice import io
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.workers.runner import WorkerRunner

from duplexd import Call, Sidecar
from duplexd.livekit import TURN_HANDLING, DuplexdAgent
from duplexd.pipecat import DuplexdProcessor

from .serving import chunks, serving

AUDIO = chunks("tests/fixtures/speech/stop.wav") * 150
GAP_S = 0.006
BOUNDS = ("turn_started", "turn_ended")

Audio = AsyncIterator[bytes]
Mark = Callable[[], None]


async def client(server: dict[str, Any], audio: Audio, mark: Mark) -> list[int]:
    """Returns the chunk of each event, which is the same through every interface."""
    call, causes = Call(16_000, Sidecar(server["grpc"])), []

    async def send() -> None:
        async for chunk in audio:
            call.send_audio(chunk)
        call.close()

    sending = asyncio.create_task(send())
    async for event in call.events():
        if event.kind in BOUNDS and event.reason != "stream_end":
            mark()
            causes.append(event.audio_ms // 160 - 1)
    await sending
    return causes


async def websocket(server: dict[str, Any], audio: Audio, mark: Mark) -> None:
    async with websockets.connect(f"ws://{server['http']}/turn") as socket:
        async for chunk in audio:
            floats = base64.b64encode((np.frombuffer(chunk, np.int16) / np.float32(32768)).tobytes()).decode()
            await socket.send(json.dumps({"type": "audio", "session_id": "bench", "audio": floats}))
            for line in json.loads(await socket.recv())["state"]["decisions"]:
                if line.get("event") in BOUNDS:
                    mark()
        await socket.send('{"type": "reset", "session_id": "bench"}')


async def pipecat(server: dict[str, Any], audio: Audio, mark: Mark) -> None:
    worker, runner = PipelineWorker(Pipeline([DuplexdProcessor(Sidecar(server["grpc"]))])), WorkerRunner()
    worker.set_reached_downstream_filter(
        (frames.ProposedUserStartedSpeakingFrame, frames.ProposedUserStoppedSpeakingFrame)
    )
    worker.add_event_handler("on_frame_reached_downstream", lambda *_: mark())
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    async for chunk in audio:
        await worker.queue_frame(frames.InputAudioRawFrame(chunk, 16_000, 1))
    await worker.cancel()
    await running


class Silent(stt.STT[Any]):
    class Stream(stt.RecognizeStream):
        async def _run(self) -> None:
            async for _ in self._input_ch:
                pass

    async def _recognize_impl(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("it only streams")

    def stream(self, **options: Any) -> stt.RecognizeStream:
        return self.Stream(stt=self, **options)


async def livekit(server: dict[str, Any], audio: Audio, mark: Mark) -> None:
    over = asyncio.Event()

    class Microphone(io.AudioInput):
        async def __anext__(self) -> rtc.AudioFrame:
            if chunk := await anext(audio, None):
                return rtc.AudioFrame(chunk, 16_000, 1, len(chunk) // 2)
            over.set()
            raise StopAsyncIteration

    agent, silent = (
        DuplexdAgent(instructions=""),
        Silent(capabilities=stt.STTCapabilities(streaming=True, interim_results=True)),
    )
    session: AgentSession[None] = AgentSession(
        stt=silent, vad=None, turn_handling=TURN_HANDLING, user_away_timeout=None
    )
    agent.sidecar, session.input.audio = Sidecar(server["grpc"]), Microphone(label="bench")
    session.on("user_state_changed", lambda _: mark())
    await session.start(agent)
    await over.wait()
    await session.aclose()


async def measure(interface: Any, server: dict[str, Any], causes: list[int]) -> list[int]:
    sent: list[float] = []
    told: list[float] = []

    async def audio() -> Audio:
        await asyncio.sleep(1)
        for chunk in AUDIO:
            sent.append(time.perf_counter())
            yield chunk
            await asyncio.sleep(GAP_S)

    causes = await interface(server, audio(), lambda: told.append(time.perf_counter())) or causes
    delays = [1000 * (at - sent[cause]) for at, cause in zip(told[: len(causes)], causes, strict=True)]
    median, p99 = (round(statistics.quantiles(delays, n=100)[at], 2) for at in (49, 98))
    print(json.dumps({"interface": interface.__name__, "events": len(delays), "median_ms": median, "p99_ms": p99}))
    return causes


if __name__ == "__main__":
    with serving("--asr=client", "--threads=1") as server:
        causes: list[int] = []
        for interface in (client, websocket, pipecat, livekit):
            causes = asyncio.run(measure(interface, server, causes))
