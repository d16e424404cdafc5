"""The installed wheel, and the examples that use it."""

import asyncio
import base64
import json
import ssl
import subprocess
import sys
import time

import grpc
import numpy as np
import pytest
import soundfile
import websockets
from conftest import BINARY, ROOT, SAMPLE, SPEECH, pcm

from duplexd import Call, Sidecar


async def events_of(sidecar, audio):
    call = Call(16000, sidecar)
    for at in range(0, len(audio), 641):
        call.send_audio(audio[at : at + 641])
    call.close()
    return [event async for event in call.events()]


def test_a_call_gets_the_events_of_run(serve):
    async def play():
        call, audio = Call(16000, Sidecar(serve("--asr", "none").grpc)), pcm(SAMPLE)
        call.send_audio(audio[:5121])
        found = []
        async for decision in call.decisions():
            if decision.audio_ms == 160:
                call.send_audio(audio[5121:])
                call.close()
            found += [(event.kind, event.audio_ms, event.onset_ms, event.reason) for event in decision.events]
        return found

    lines = map(json.loads, subprocess.check_output([BINARY, "run", "--json", "--asr", "none", SAMPLE]).splitlines())
    assert asyncio.run(play()) == [(x["event"], x["audio_ms"], x.get("onset_ms"), x.get("reason")) for x in lines]


def test_a_call_may_choose_its_engine_and_carry_the_agents_channel(serve):
    async def play():
        sidecar = Sidecar(serve("--asr", "none", "--split", "interleaved=1,projection=0").grpc)
        call = Call(16000, sidecar, engine="projection", agent_channel="no_echo")
        user = np.frombuffer(pcm(SAMPLE), "<i2")[: 1600 * 16]
        audio = np.stack([user, np.zeros_like(user)], 1).tobytes()
        for at in range(0, len(audio), 642):
            call.send_audio(audio[at : at + 642])
        call.close()
        return call.audio_ms, [decision async for decision in call.decisions()]

    given_ms, decisions = asyncio.run(play())
    assert given_ms == 1600 and {decision.engine for decision in decisions} == {"projection"}
    assert [decisions[at].state for at in (0, 9, 10)] == ["idle", "nonidle", "complete"]


def test_when_the_sidecar_dies_the_turn_is_closed_and_the_call_goes_on_with_its_context(serve):
    async def play():
        server = serve("--asr", "none")
        call, speech = Call(16000, Sidecar(server.grpc), call_id="a"), pcm(SAMPLE)[: 1600 * 32]
        call.set_context(agent_speaking=True)
        call.send_audio(speech)
        events = call.events()
        found = [await anext(events), await anext(events)]
        server.process.kill()
        found.append(await anext(events))
        for _ in range(100):
            call.send_audio(bytes(3200))
        serve("--asr", "none", grpc=server.grpc)
        call.send_audio(speech)
        return [*found, await anext(events), await anext(events)]

    found = asyncio.run(asyncio.wait_for(play(), 60))
    assert [event.kind for event in found] == ["turn_started", "barge_in", "turn_ended", "turn_started", "barge_in"]
    assert found[2].reason == "stream_end" and abs(found[3].onset_ms - found[0].onset_ms - 11_600) <= 160


@pytest.mark.parametrize(
    "token, first_sample, code", [("wrong", 0, "UNAUTHENTICATED"), ("sesame", np.nan, "INVALID_ARGUMENT")]
)
def test_an_error_keeps_its_cause_when_it_arrives_during_a_write(serve, token, first_sample, code):
    sidecar = Sidecar(serve("--asr", "none", "--token", "sesame").grpc, token)

    async def refusal():
        call = Call(16000, sidecar, encoding="float32")
        for sample in [first_sample, *[0] * 1000]:
            call.send_audio(np.float32(sample).tobytes())
        call.close()
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await anext(call.events())
        return raised.value.code().name

    async def refusals():
        return {found for _ in range(10) for found in await asyncio.gather(*(refusal() for _ in range(10)))}

    assert asyncio.run(refusals()) == {code}


def test_tls_and_a_token_guard_every_interface(serve, certificate):
    cert, key = certificate
    server = serve("--asr", "none", "--token", "sesame", "--tls-cert", cert, "--tls-key", key)
    tls = grpc.ssl_channel_credentials(cert.read_bytes())
    assert asyncio.run(events_of(Sidecar(server.grpc, "sesame", tls), pcm(SPEECH / "okay.wav")[:60_000]))
    for sidecar, code in [
        (Sidecar(server.grpc, "wrong", tls), "UNAUTHENTICATED"),
        (Sidecar(server.grpc, "sesame"), "UNAVAILABLE"),
    ]:
        with pytest.raises(grpc.aio.AioRpcError, match=code):
            asyncio.run(events_of(sidecar, b""))

    run = [BINARY, "run", SAMPLE, "--server", f"https://{server.grpc}", "--token", "sesame"]
    assert b"turn_ended" in subprocess.check_output([*run, "--tls-ca", cert])
    assert b"certificate" in subprocess.run(run, capture_output=True).stderr

    async def control():
        context = ssl.create_default_context(cafile=cert)
        async with websockets.connect(f"wss://{server.http}/turn?token=sesame", ssl=context) as socket:
            await socket.send('{"type": "control", "session_id": 1}')
            return json.loads(await socket.recv())

    assert asyncio.run(control()) == {"type": "control.ack", "session_id": 1}


@pytest.fixture
def example(tmp_path):
    processes = []

    def start(name, address, **pipes):
        processes.append(subprocess.Popen([sys.executable, ROOT / "examples" / name, address], cwd=tmp_path, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_the_example_agent_talks_through_feedback_and_stops_for_speech(serve, example, tmp_path):
    with (tmp_path / "reply").open("wb") as reply:
        agent = example("agent.py", serve().grpc, stdin=subprocess.PIPE, stdout=reply, stderr=subprocess.PIPE)

    def say(audio):
        for at in range(0, len(audio), 640):
            agent.stdin.write(audio[at : at + 640])
            agent.stdin.flush()
            time.sleep(0.02)
        return (tmp_path / "reply").stat().st_size

    # The pipe holds two seconds, so this returns once the agent is listening.
    say(bytes(96_000))
    assert say(pcm(SAMPLE)[: 4600 * 32]) == 0
    say(pcm(SAMPLE)[4600 * 32 : 5600 * 32])
    while not say(bytes(3200)):
        assert agent.poll() is None
    after_feedback = say(pcm(SPEECH / "okay.wav"))
    assert say(bytes(9600)) > after_feedback
    after_stop = say(pcm(SAMPLE)[: 2000 * 32])
    assert say(pcm(SAMPLE)[2000 * 32 : 2400 * 32]) == after_stop
    agent.kill()
    log = agent.stderr.read().decode()
    assert "reserve a table" in log and log.index("backchannel") < log.index("barge_in")


def test_the_twilio_bridge_clears_playback_and_a_subscriber_follows_the_call(serve, example, tmp_path):
    server = serve("--asr", "none")
    subscriber = example("subscriber.py", server.grpc, stdout=subprocess.PIPE, text=True)
    example("twilio_bridge.py", server.grpc)
    soundfile.write(tmp_path / "a.raw", np.frombuffer(pcm(SAMPLE, 8000), np.int16), 8000, "ULAW")

    async def phone():
        async for twilio in websockets.connect("ws://127.0.0.1:8080"):
            audio = (tmp_path / "a.raw").read_bytes()
            await twilio.send('{"event": "connected"}')
            await twilio.send('{"event": "start", "start": {"callSid": "CA1", "streamSid": "MZ1"}}')
            await twilio.send('{"event": "mark", "mark": {"name": "speaking"}}')
            for at in range(0, len(audio), 160):
                media = {"track": "inbound", "payload": base64.b64encode(audio[at : at + 160]).decode()}
                await twilio.send(json.dumps({"event": "media", "media": media}))
                await asyncio.sleep(0.02)
            return json.loads(await twilio.recv())

    assert asyncio.run(asyncio.wait_for(phone(), 60)) == {"event": "clear", "streamSid": "MZ1"}
    assert next(line for line in subscriber.stdout if "turn_ended" in line).startswith("'CA1' ")
