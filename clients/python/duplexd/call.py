"""A live call that outlasts its sidecar."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Literal

import grpc

from .messages import WIRE, Decision, Event
from .sidecar import Sidecar
from .status import Status

Encoding = Literal["pcm16", "float32", "mulaw", "alaw"]
Asr = Literal["client", "builtin", "none"]
AgentChannel = Literal["cancel_echo", "no_echo"]
ExpectedAnswer = Literal["any", "yes_no", "digits", "spelling"]

SAMPLE_BYTES = {"pcm16": 2, "float32": 4, "mulaw": 1, "alaw": 1}
RETRY_S = 0.25
BACKLOG_MS = 2000
"""While the sidecar is away, this much of the newest audio is kept for it."""
# A second try would fail as the first did.
MISTAKES = {"INVALID_ARGUMENT", "UNAUTHENTICATED", "FAILED_PRECONDITION", "OUT_OF_RANGE", "UNIMPLEMENTED"}

log = logging.getLogger("duplexd")


class Call:
    """Send to it from anywhere in the event loop, and read `decisions()` or `events()` in one task.

    If the sidecar goes away or is full, an open turn ends with the reason `stream_end`, and the call
    connects again. A mistake of the caller's, such as a wrong token, is raised as `grpc.aio.AioRpcError`.
    Times count from the first audio sent, across reconnections.
    """

    def __init__(
        self,
        sample_rate: int,
        sidecar: Sidecar | None = None,
        *,
        encoding: Encoding = "pcm16",
        asr: Asr | None = None,
        call_id: str = "",
        language: str = "",
        engine: str = "",
        routing_key: str = "",
        agent_channel: AgentChannel | None = None,
    ) -> None:
        """With no `asr` or `engine`, the sidecar's own settings apply."""
        self._sidecar = sidecar or Sidecar()
        self._sample_bytes = SAMPLE_BYTES[encoding] * (2 if agent_channel else 1)
        self._bytes_per_ms = self._sample_bytes * sample_rate / 1000
        self._config = WIRE["CallConfig"](
            call_id=call_id,
            audio={
                "encoding": f"ENCODING_{encoding.upper()}",
                "sample_rate_hz": sample_rate,
                "agent_channel": agent_channel and f"AGENT_CHANNEL_{agent_channel.upper()}",
            },
            asr=asr and f"ASR_{asr.upper()}",
            language=language,
            engine=engine,
            routing_key=routing_key,
        )
        self._unsent: deque[Any] = deque()
        self._ready = asyncio.Event()
        self._split_sample = b""
        self._given_bytes = self._taken_bytes = 0
        self._connected = self._closed = False

    @property
    def audio_ms(self) -> int:
        """How much audio the call has been given."""
        return round(self._given_bytes / self._bytes_per_ms)

    def send_audio(self, audio: bytes) -> None:
        """A packet of any size. It is mono, or with an `agent_channel`, stereo with the user first."""
        audio = self._split_sample + audio
        whole = len(audio) - len(audio) % self._sample_bytes
        self._split_sample = audio[whole:]
        self._given_bytes += whole
        self._send(audio=audio[:whole])
        while (
            not self._connected
            and len(self._unsent) > 1
            and self._given_bytes - self._taken_bytes > BACKLOG_MS * self._bytes_per_ms
        ):
            self._take()

    def send_transcript(self, text: str, *, final: bool) -> None:
        """A result of your own ASR: everything since its last final one. It needs `asr="client"`."""
        self._send(transcript={"text": text, "is_final": final})

    def set_context(
        self,
        *,
        agent_speaking: bool | None = None,
        eagerness: float | None = None,
        expected_answer: ExpectedAnswer | None = None,
    ) -> None:
        """What is left out keeps its value."""
        expected = expected_answer and f"EXPECTED_ANSWER_{expected_answer.upper()}"
        self._send(context={"agent_speaking": agent_speaking, "eagerness": eagerness, "expected_answer": expected})

    def force_end(self) -> None:
        self._send(context={"force_end": True})

    def close(self) -> None:
        """No more audio is coming. `decisions()` ends once the rest has been judged."""
        self._closed = True
        self._ready.set()

    def _send(self, **input: Any) -> None:
        self._unsent.append(WIRE["CallRequest"](**input))
        self._ready.set()

    def _take(self) -> Any:
        """The next request. The config keeps up with it, for the next connection to start from."""
        request = self._unsent.popleft()
        self._taken_bytes += len(request.audio)
        self._config.context.MergeFrom(request.context)
        self._config.context.force_end = False
        return request

    async def _write(self, stream: Any) -> None:
        while self._unsent or not self._closed:
            if self._unsent:
                await stream.write(self._take())
            else:
                self._ready.clear()
                await self._ready.wait()
        await stream.done_writing()

    async def _connection(self) -> AsyncGenerator[Decision]:
        request, decision = WIRE["CallRequest"], WIRE["Decision"]
        async with self._sidecar.channel() as channel:
            method = channel.stream_stream("/duplex.v1.Duplex/Call", request.SerializeToString, decision.FromString)
            stream = method(metadata=self._sidecar.metadata())
            status, config, start_ms = Status(stream), request(config=self._config), 0

            async def write() -> None:
                nonlocal start_ms
                await stream.write(config)
                await stream.initial_metadata()
                if not stream.done():
                    self._connected, start_ms = True, round(self._taken_bytes / self._bytes_per_ms)
                    await stream.write(request(context=self._config.context))
                    await self._write(stream)

            writer = asyncio.create_task(write())
            try:
                async for message in stream:
                    yield Decision.read(message, start_ms)
            except grpc.aio.AioRpcError as error:
                raise await status.cause(error) from None
            finally:
                # Whatever stopped the writer is the stream's own failure, which the reader has raised.
                self._connected = False
                writer.cancel()
                await asyncio.gather(writer, return_exceptions=True)

    async def decisions(self) -> AsyncGenerator[Decision]:
        """One for every 160 ms."""
        turn_open, warned = False, False
        while True:
            try:
                async with aclosing(self._connection()) as connection:
                    async for decision in connection:
                        turn_open |= any(event.kind == "turn_started" for event in decision.events)
                        turn_open, warned = turn_open and decision.state != "complete", False
                        yield decision
                return
            except grpc.aio.AioRpcError as error:
                if turn_open:
                    turn_open, ended = False, Event("turn_ended", self.audio_ms, reason="stream_end")
                    yield Decision(self._config.call_id, self.audio_ms, "complete", (ended,))
                if error.code().name in MISTAKES or self._closed:
                    raise
                if not warned:
                    log.warning(
                        "duplexd at %s failed, and is being tried again: %s", self._sidecar.address, error.details()
                    )
                warned = True
            await asyncio.sleep(RETRY_S)

    async def events(self) -> AsyncIterator[Event]:
        async with aclosing(self.decisions()) as decisions:
            async for decision in decisions:
                for event in decision.events:
                    yield event
