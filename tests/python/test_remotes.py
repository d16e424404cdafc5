"""Remote engines behind TLS and a token."""

import json
import os
import ssl
import subprocess
from threading import Thread

from conftest import BINARY, SAMPLE
from websockets.sync.server import serve as serve_websocket


def run_on(url, *options, **variables):
    engines = f"--engines={{far={{url='{url}',token_env='FAR_TOKEN'}}}}"
    command = [BINARY, "run", "--json", "--asr=none", "--engine=far", engines, *options, SAMPLE]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"FAR_TOKEN": "sesame"} | variables)
    return [json.loads(line)["event"] for line in done.stdout.splitlines()], done.stderr


def test_another_duplexd_is_trusted_only_by_its_certificate(serve, certificate):
    cert, key = certificate
    url = f"https://{serve('--asr', 'none', '--token', 'sesame', '--tls-cert', cert, '--tls-key', key).grpc}"
    events, errors = run_on(url, "--tls-ca", cert)
    assert (events[0], events[-1], errors) == ("turn_started", "turn_ended", "")
    assert "certificate" in run_on(url)[1]
    assert "needs its token" in run_on(url, "--tls-ca", cert, FAR_TOKEN="wrong")[1]


def test_a_vllm_stream_is_trusted_only_by_its_certificate(certificate):
    tokens = []

    def hear_speech_throughout(socket):
        tokens.append(socket.request.headers["authorization"])
        for _ in socket:
            for _ in range(2):
                socket.send('{"type": "turn.delta", "probs": [0, 0, 1, 0, 0, 0]}')

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    with serve_websocket(hear_speech_throughout, "127.0.0.1", 0, ssl=context) as server:
        Thread(target=server.serve_forever).start()
        url = f"wss://127.0.0.1:{server.socket.getsockname()[1]}/v1/realtime"
        assert "certificate" in run_on(url)[1]
        assert run_on(url, SSL_CERT_FILE=str(certificate[0])) == (["turn_started", "turn_ended"], "")
    assert tokens == ["Bearer sesame"]
