"""An asyncio client for duplexd. `duplexd.pipecat` and `duplexd.livekit` plug it into those frameworks."""

from .call import Call
from .messages import Decision, Event
from .sidecar import Sidecar

__all__ = ["Call", "Decision", "Event", "Sidecar"]
