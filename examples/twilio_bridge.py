"""Bridges a Twilio media stream to a sidecar: `python examples/twilio_bridge.py [ADDRESS]`.

It needs `pip install websockets`, and listens on loopback. Put your TLS proxy, and a check of Twilio's signature, in
front of it. Your backend follows the call by its `callSid`, as `subscriber.py` does.
"""

import asyncio
import base64
import json
import sys

from websockets.asyncio.server import ServerConnection, serve

from duplexd import Call, Sidecar


async def bridge(twilio: ServerConnection, sidecar: Sidecar) -> None:
    messages = (json.loads(message) async for message in twilio)
    start = await anext(message["start"] async for message in messages if message["event"] == "start")
    call = Call(8000, sidecar, encoding="mulaw", call_id=start["callSid"])

    async def forward() -> None:
        try:
            async for message in messages:
                if message["event"] == "media" and message["media"]["track"] == "inbound":
                    call.send_audio(base64.b64decode(message["media"]["payload"]))
                elif message["event"] == "mark":
                    # Send a mark named "speaking" before each reply's audio, and any other after it.
                    call.set_context(agent_speaking=message["mark"]["name"] == "speaking")
        finally:
            call.close()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(forward())
        async for event in call.events():
            if event.kind == "barge_in":
                await twilio.send(json.dumps({"event": "clear", "streamSid": start["streamSid"]}))


async def main() -> None:
    async with serve(lambda twilio: bridge(twilio, Sidecar(*sys.argv[1:2])), "127.0.0.1", 8080) as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
