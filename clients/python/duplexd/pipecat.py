"""Turn-taking for Pipecat."""

import asyncio

import grpc
from pipecat.frames.frames import (
    BotStartedSpeakingFrame,
    BotStoppedSpeakingFrame,
    Frame,
    InputAudioRawFrame,
    InterimTranscriptionFrame,
    ProposedUserStartedSpeakingFrame,
    ProposedUserStoppedSpeakingFrame,
    StartFrame,
    TranscriptionFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup

from .call import Call
from .gate import Gate
from .sidecar import Sidecar


class DuplexdProcessor(FrameProcessor):
    """Goes between the STT and a user aggregator that has `ExternalUserTurnStrategies()`."""

    call: Call
    """Set once the pipeline has started. Use it to set eagerness or the expected answer."""

    def __init__(self, sidecar: Sidecar | None = None) -> None:
        super().__init__()
        self._sidecar = sidecar
        self._reader: asyncio.Task[None] | None = None

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        self.call = Call(setup.audio_in_sample_rate, self._sidecar, asr="client")
        self._gate = Gate[Frame](self.call)

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        frames = [frame]
        if isinstance(frame, StartFrame):
            self._reader = self.create_task(self._read())
        elif isinstance(frame, InputAudioRawFrame):
            # The sidecar hears the first channel.
            self.call.send_audio(memoryview(frame.audio).cast("h")[:: frame.num_channels].tobytes())
        elif isinstance(frame, BotStartedSpeakingFrame | BotStoppedSpeakingFrame):
            self._gate.agent_speaking(isinstance(frame, BotStartedSpeakingFrame))
        elif isinstance(frame, TranscriptionFrame | InterimTranscriptionFrame):
            frames = self._gate.transcript(frame, frame.text, final=isinstance(frame, TranscriptionFrame))
        for passed in frames:
            await self.push_frame(passed, direction)

    async def _read(self) -> None:
        try:
            async for event in self.call.events():
                released = self._gate.event(event)
                if event.kind == "turn_started":
                    await self.broadcast_frame(ProposedUserStartedSpeakingFrame)
                for frame in released:
                    await self.push_frame(frame)
                if event.kind == "turn_ended":
                    await self.broadcast_frame(ProposedUserStoppedSpeakingFrame)
        except grpc.aio.AioRpcError as error:
            await self.push_error(f"duplexd refused the call: {error.details()}", exception=error)

    async def cleanup(self) -> None:
        await super().cleanup()
        if self._reader:
            await self.cancel_task(self._reader)
