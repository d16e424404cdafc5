import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
import soxr

ROOT = Path(__file__).parents[2]
BINARY = ROOT / "target/release/duplexd"
SAMPLE = ROOT / "samples/booking.wav"
SPEECH = ROOT / "tests/fixtures/speech"


def pcm(path, rate=16000):
    samples, found = soundfile.read(path, dtype="int16")
    return soxr.resample(samples, found, rate).tobytes()


@pytest.fixture
def certificate(tmp_path):
    """The files of a certificate for 127.0.0.1, and of its key."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()
    subprocess.run([*request, "-addext", "basicConstraints=CA:FALSE", "-out", cert, "-keyout", key], check=True)
    return cert, key


@pytest.fixture
def serve():
    """Starts the release binary, with any options and on free ports unless they say otherwise."""
    processes = []

    def start(*options, grpc="127.0.0.1:0"):
        command = [BINARY, "serve", "--grpc", grpc, "--http", "127.0.0.1:0", *options]
        processes.append(process := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        ready = next(json.loads(line) for line in process.stderr if '"serving"' in line)
        return SimpleNamespace(process=process, **ready)

    yield start
    for process in processes:
        process.kill()
        process.communicate()
