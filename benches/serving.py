"""What the benchmarks of a running sidecar share."""

import json
import subprocess
import threading
import wave
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
CHUNK_BYTES = 5120


def chunks(name: str) -> list[bytes]:
    with wave.open(str(ROOT / name)) as recording:
        return [recording.readframes(CHUNK_BYTES // 2) for _ in range(2 * recording.getnframes() // CHUNK_BYTES)]


@contextmanager
def serving(*options: str) -> Iterator[dict[str, Any]]:
    """The addresses and the `pid` of the release binary."""
    command = [str(ROOT / "target/release/duplexd"), "serve", "--grpc=127.0.0.1:0", "--http=127.0.0.1:0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log: Iterable[str] = process.stderr or []
        try:
            ready = next(json.loads(line) for line in log if '"serving"' in line)
            threading.Thread(target=deque, args=(log, 0), daemon=True).start()
            yield ready | {"pid": process.pid}
        finally:
            process.terminate()
            process.wait()
