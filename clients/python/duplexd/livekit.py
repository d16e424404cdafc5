"""Turn-taking for LiveKit Agents, which is told of turns as if its STT had detected them."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator

from livekit import rtc
from livekit.agents import Agent, AgentStateChangedEvent, ModelSettings, TurnHandlingOptions
from livekit.agents.stt import SpeechEvent
from livekit.agents.stt import SpeechEventType as Type

from .call import Call
from .gate import Gate
from .messages import Event
from .sidecar import Sidecar

TURN_HANDLING: TurnHandlingOptions = {
    "turn_detection": "stt",
    "endpointing": {"min_delay": 0},
    "interruption": {"mode": "vad", "resume_false_interruption": False},
}
"""For `AgentSession(turn_handling=TURN_HANDLING, vad=None)`. A VAD would stop the agent at every sound."""
FINAL_WAIT_S = 1.5
"""How long a turn's end waits for the STT to settle its last words."""


class DuplexdAgent(Agent):
    """Use it in place of `Agent`, with a streaming STT."""

    sidecar: Sidecar | None = None
    call: Call
    """Set once the agent is listening. Use it to set eagerness or the expected answer."""

    async def stt_node(
        self, audio: AsyncIterable[rtc.AudioFrame], model_settings: ModelSettings
    ) -> AsyncIterator[SpeechEvent]:
        frames = aiter(audio)
        if not (first := await anext(frames, None)):
            return
        self.call = call = Call(first.sample_rate, self.sidecar, asr="client")
        gate, session = Gate[SpeechEvent](call), self.session
        inbox: asyncio.Queue[SpeechEvent | Event | asyncio.Task[None]] = asyncio.Queue()

        def on_state(change: AgentStateChangedEvent) -> None:
            gate.agent_speaking(change.new_state == "speaking")

        async def overheard() -> AsyncIterator[rtc.AudioFrame]:
            frame: rtc.AudioFrame | None = first
            while frame:
                # The sidecar hears the first channel.
                call.send_audio(frame.data[:: frame.num_channels].tobytes())
                yield frame
                frame = await anext(frames, None)

        async def transcribe() -> None:
            async for result in Agent.default.stt_node(self, overheard(), model_settings):
                inbox.put_nowait(result)

        async def listen() -> None:
            async for event in call.events():
                inbox.put_nowait(event)

        gate.agent_speaking(session.agent_state == "speaking")
        session.on("agent_state_changed", on_state)
        tasks = [asyncio.create_task(work) for work in (transcribe(), listen())]
        for task in tasks:
            task.add_done_callback(inbox.put_nowait)
        try:
            async for result in self._merge(inbox, gate):
                yield result
        finally:
            session.off("agent_state_changed", on_state)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _merge(
        self, inbox: asyncio.Queue[SpeechEvent | Event | asyncio.Task[None]], gate: Gate[SpeechEvent]
    ) -> AsyncIterator[SpeechEvent]:
        loop, unsettled, end_by = asyncio.get_running_loop(), False, None
        while True:
            try:
                async with asyncio.timeout_at(end_by):
                    item = await inbox.get()
            except TimeoutError:
                item, unsettled = None, False
            results: list[SpeechEvent] = []
            if isinstance(item, asyncio.Task):
                item.result()
                return
            if isinstance(item, Event):
                results = gate.event(item)
                if item.kind == "turn_started":
                    results, end_by = [SpeechEvent(Type.START_OF_SPEECH), *results], None
                elif item.kind == "turn_ended":
                    end_by = loop.time() + FINAL_WAIT_S
                elif item.kind == "barge_in" and (speech := self.session.current_speech) and speech.allow_interruptions:
                    self.session.interrupt()
            elif item and item.type in (Type.INTERIM_TRANSCRIPT, Type.PREFLIGHT_TRANSCRIPT, Type.FINAL_TRANSCRIPT):
                results = gate.transcript(item, item.alternatives[0].text, final=item.type == Type.FINAL_TRANSCRIPT)
            elif item and item.type not in (Type.START_OF_SPEECH, Type.END_OF_SPEECH):
                results = [item]
            for result in results:
                unsettled = result.type != Type.FINAL_TRANSCRIPT if result.alternatives else unsettled
                yield result
            if end_by and not unsettled:
                end_by = None
                yield SpeechEvent(Type.END_OF_SPEECH)
