"""Prints the events of every call on a sidecar: `python examples/subscriber.py [ADDRESS]`."""

import asyncio
import sys

from duplexd import Sidecar


async def main() -> None:
    async for decision in Sidecar(*sys.argv[1:2]).subscribe(events_only=True):
        for event in decision.events:
            print(repr(decision.call_id), event.audio_ms, event.kind, repr(event.transcript), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
