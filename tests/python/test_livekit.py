"""A real LiveKit `AgentSession` with no room, and stand-ins for its services and its sound card."""

import asyncio
import time

from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, AgentSession, llm, stt
from livekit.agents.voice import io
from scene import PACKET_MS, RESULTS, Scene

from duplexd import Sidecar
from duplexd.livekit import TURN_HANDLING, DuplexdAgent


class Stream(stt.RecognizeStream):
    async def _run(self):
        heard_ms = 0
        async for frame in self._input_ch:
            if isinstance(frame, rtc.AudioFrame) and (heard_ms := heard_ms + PACKET_MS) in RESULTS:
                text, final = RESULTS[heard_ms]
                kind = stt.SpeechEventType.FINAL_TRANSCRIPT if final else stt.SpeechEventType.INTERIM_TRANSCRIPT
                self._event_ch.send_nowait(stt.SpeechEvent(kind, alternatives=[stt.SpeechData("en", text)]))


class Stt(stt.STT):
    _recognize_impl = None

    def stream(self, *, conn_options=DEFAULT_API_CONNECT_OPTIONS):
        return Stream(stt=self, conn_options=conn_options)


class Llm(llm.LLM):
    chat = None


class Microphone(io.AudioInput):
    def __init__(self, scene):
        super().__init__(label="scene")
        self.packets, self.over = scene.packets(), asyncio.Event()

    async def __anext__(self):
        if packet := await anext(self.packets, None):
            return rtc.AudioFrame(packet, 16_000, 1, len(packet) // 2)
        self.over.set()
        raise StopAsyncIteration


class Speaker(io.AudioOutput):
    """It plays until it is stopped."""

    def __init__(self, scene):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self.scene, self.playing = scene, False

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        self.playing = True
        self.on_playback_started(created_at=time.time())

    def flush(self):
        super().flush()

    def clear_buffer(self):
        if self.playing:
            self.playing = False
            self.scene.stopped_ms.append(self.scene.now_ms)
            self.on_playback_finished(playback_position=1, interrupted=True)


def test_one_answer_for_a_question_and_only_stop_stops_it(serve):
    scene = Scene()

    class Answerer(DuplexdAgent):
        sidecar = Sidecar(serve("--asr", "client").grpc)

        async def on_user_turn_completed(self, turn_ctx, new_message):
            scene.asked.append((scene.now_ms, new_message.text_content))

        async def llm_node(self, chat_ctx, tools, model_settings):
            yield "Certainly."

        async def tts_node(self, text, model_settings):
            async for _ in text:
                yield rtc.AudioFrame.create(16_000, 1, 16_000)

    async def converse():
        services = {"stt": Stt(capabilities=stt.STTCapabilities(streaming=True, interim_results=True)), "llm": Llm()}
        session = AgentSession(**services, vad=None, turn_handling=TURN_HANDLING, aec_warmup_duration=None)
        session.input.audio, session.output.audio = Microphone(scene), Speaker(scene)
        await session.start(Answerer(instructions=""))
        await session.input.audio.over.wait()
        await session.aclose()

    asyncio.run(converse())
    scene.check()
