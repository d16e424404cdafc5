"""A half-duplex agent that listens, thinks and speaks, made full-duplex by the sidecar alone.

It needs `pip install piper-tts huggingface_hub`, `duplexd serve`, and headphones:

    arecord -q -t raw -f S16_LE -r 16000 | python examples/agent.py | aplay -q -t raw -f S16_LE -r 22050
"""

import asyncio
import sys

from huggingface_hub import hf_hub_download
from piper import PiperVoice

from duplexd import Call, Sidecar

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PACKET_S = 0.02


def think(heard: str) -> str:
    """Your dialogue system goes here."""
    return f"You said: {heard} Say mm-hm, and I will go on. Say anything else, and I will stop to listen."


async def answer(heard: str, voice: PiperVoice, call: Call) -> None:
    reply = await asyncio.to_thread(lambda: b"".join(part.audio_int16_bytes for part in voice.synthesize(think(heard))))
    packet, loop = 2 * int(PACKET_S * voice.config.sample_rate), asyncio.get_running_loop()
    call.set_context(agent_speaking=True)
    try:
        start = loop.time()
        for count, at in enumerate(range(0, len(reply), packet)):
            sys.stdout.buffer.write(reply[at : at + packet])
            sys.stdout.buffer.flush()
            await asyncio.sleep(start + count * PACKET_S - loop.time())
    finally:
        call.set_context(agent_speaking=False)


async def listen(call: Call) -> None:
    while audio := await asyncio.to_thread(sys.stdin.buffer.read, 640):
        call.send_audio(audio)
    call.close()


async def main() -> None:
    model, config = (hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    voice = PiperVoice.load(model, config)
    call, reply = Call(16_000, Sidecar(*sys.argv[1:2])), None
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(listen(call))
        async for event in call.events():
            print(f"{event.audio_ms / 1000:6.2f} s  {event.kind}  {event.transcript!r}", file=sys.stderr)
            if event.kind == "turn_started" and reply:
                reply.cancel()
            elif event.kind == "turn_ended":
                reply = tasks.create_task(answer(event.transcript, voice, call))


if __name__ == "__main__":
    asyncio.run(main())
