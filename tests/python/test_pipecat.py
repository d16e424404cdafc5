"""A real Pipecat pipeline, with stand-ins for its services and its sound card."""

import asyncio

from pipecat.frames.frames import (
    InputAudioRawFrame,
    InterimTranscriptionFrame,
    InterruptionFrame,
    LLMContextFrame,
    TranscriptionFrame,
    TTSAudioRawFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner
from scene import PACKET_MS, RESULTS, Scene

from duplexd import Sidecar
from duplexd.pipecat import DuplexdProcessor


class Stt(FrameProcessor):
    heard_ms = 0

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            self.heard_ms += PACKET_MS
            if self.heard_ms in RESULTS:
                text, final = RESULTS[self.heard_ms]
                await self.push_frame((TranscriptionFrame if final else InterimTranscriptionFrame)(text, "user", ""))


class Answerer(FrameProcessor):
    def __init__(self, scene):
        super().__init__()
        self.scene = scene

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)
        if isinstance(frame, LLMContextFrame):
            self.scene.asked.append((self.scene.now_ms, frame.context.messages[-1]["content"]))
            await self.push_frame(TTSAudioRawFrame(b"\0\x10" * 24_000 * 20, 24_000, 1))
        elif isinstance(frame, InterruptionFrame) and self.scene.asked:
            self.scene.stopped_ms.append(self.scene.now_ms)


class Speaker(BaseOutputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        await asyncio.sleep(frame.num_frames / frame.sample_rate)
        return True


async def converse(server, scene, die_at_ms=None):
    params = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    user = LLMContextAggregatorPair(LLMContext(), user_params=params).user()
    speaker = Speaker(TransportParams(audio_out_enabled=True))
    worker = PipelineWorker(Pipeline([Stt(), DuplexdProcessor(Sidecar(server.grpc)), user, Answerer(scene), speaker]))
    runner, started = WorkerRunner(handle_sigint=False), asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await started.wait()
    async for packet in scene.packets():
        await worker.queue_frame(InputAudioRawFrame(packet, 16_000, 1))
        if scene.now_ms == die_at_ms:
            server.process.kill()
        elif die_at_ms and scene.asked:
            break
    await worker.cancel()
    await running


def test_one_answer_for_a_question_and_only_stop_stops_it(serve):
    asyncio.run(converse(serve("--asr", "client"), scene := Scene()))
    scene.check()


def test_a_turn_is_answered_when_the_sidecar_dies_in_it(serve):
    asyncio.run(converse(serve("--asr", "client"), scene := Scene(), die_at_ms=2600))
    assert scene.asked[0][1] == RESULTS[2400][0]
