"""The release binary, through clients that share no code with it: Python's grpcio, and grpcurl.

`DUPLEXD_INTEROP_AUDIO` may list other mono 16-bit recordings to stream, separated by colons.
"""

import json
import os
import subprocess
import sys
import time

import grpc
import pytest
import soundfile
from conftest import BINARY, ROOT

RECORDINGS = os.environ.get("DUPLEXD_INTEROP_AUDIO", str(ROOT / "samples/booking.wav")).split(":")

sys.path.append(str(ROOT / "proto"))
pb, services = grpc.protos_and_services("duplex/v1/duplex.proto")


@pytest.fixture
def address(serve):
    return serve().grpc


def live_call(call_id, recording):
    samples, rate = soundfile.read(recording, dtype="int16")
    audio = pb.AudioFormat(encoding=pb.ENCODING_PCM16, sample_rate_hz=rate)
    yield pb.CallRequest(config=pb.CallConfig(call_id=call_id, audio=audio))
    started, packet = time.monotonic(), rate // 50
    for at in range(0, len(samples), packet):
        time.sleep(max(started + (at + packet) / rate - time.monotonic(), 0))
        yield pb.CallRequest(audio=samples[at : at + packet].tobytes())


def name(enum, value, prefix):
    return enum.Name(value).removeprefix(prefix).lower()


@pytest.mark.parametrize("recording", RECORDINGS)
def test_a_live_caller_a_subscriber_and_a_file_run_agree(address, recording, record_property):
    with grpc.insecure_channel(address) as caller, grpc.insecure_channel(address) as listener:
        subscription = services.DuplexStub(listener).Subscribe(pb.SubscribeRequest(call_id="live"))
        subscription.initial_metadata()
        decisions = list(services.DuplexStub(caller).Call(live_call("live", recording)))
        assert [item.decision for item in subscription if item.HasField("decision")] == decisions
    assert any(event.kind == pb.EVENT_KIND_TURN_ENDED for decision in decisions for event in decision.events)

    late_ms = min((decision.audio_ms for decision in decisions if decision.text_late), default=float("inf"))
    record_property("text_late", late_ms != float("inf"))
    live = []
    for decision in (decision for decision in decisions if decision.audio_ms < late_ms):
        if decision.HasField("scores"):
            live.append((decision.audio_ms, name(pb.State, decision.state, "STATE_"), decision.words))
        live += [(decision.audio_ms, name(pb.EventKind, e.kind, "EVENT_KIND_"), e.transcript) for e in decision.events]
    printed = subprocess.check_output([BINARY, "run", "--json", "--states", recording], text=True)
    assert live == [
        (line["audio_ms"], line.get("state") or line["event"], line.get("words") or line.get("transcript", ""))
        for line in map(json.loads, printed.splitlines())
        if line["audio_ms"] < late_ms
    ]


def test_grpcurl_lists_describes_and_calls_the_service(address):
    def grpcurl(*arguments):
        return subprocess.check_output(["grpcurl", "-plaintext", address, *arguments], text=True)

    assert {"duplex.v1.Duplex", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert "rpc Call ( stream .duplex.v1.CallRequest )" in grpcurl("describe", "duplex.v1.Duplex")
    assert json.loads(grpcurl("duplex.v1.Duplex/Describe"))["defaultAsr"] == "ASR_BUILTIN"
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
