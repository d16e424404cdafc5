"""Keeps the words of a backchannel from a framework, which would answer them or add them to the next turn."""

from collections import deque
from typing import Generic, TypeVar

from .call import Call
from .messages import Event

T = TypeVar("T")
MAX_HELD = 64


class Gate(Generic[T]):
    """Sends an ASR's results to a call, and holds those heard over the agent until they prove to be a turn."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._held: deque[tuple[int, T]] = deque(maxlen=MAX_HELD)
        self._agent_speaking = self._turn_open = self._after_backchannel = False

    def agent_speaking(self, speaking: bool) -> None:
        self._agent_speaking = speaking
        self.call.set_context(agent_speaking=speaking)

    def transcript(self, result: T, text: str, *, final: bool) -> list[T]:
        """The results that may now go on."""
        self.call.send_transcript(text, final=final)
        if self._turn_open or not (self._agent_speaking or self._after_backchannel):
            return [result]
        self._held.append((self.call.audio_ms, result))
        return []

    def event(self, event: Event) -> list[T]:
        """The results that may now go on."""
        self._after_backchannel = event.kind == "backchannel"
        self._turn_open = event.kind not in ("backchannel", "turn_ended")
        released = [result for at_ms, result in self._held if self._turn_open and at_ms >= (event.onset_ms or 0)]
        self._held.clear()
        return released
