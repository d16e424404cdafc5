"""A call for the frameworks: a question with a pause in it, then "mm-hm" and "stop" over the answer."""

import asyncio

from conftest import SAMPLE, SPEECH, pcm

QUESTION = "I would like to reserve a table for six people tomorrow evening."
PACKET_MS = 20
FEEDBACK_MS, STOP_MS, END_MS = 7000, 10_000, 13_000
# What an STT says after this much audio, and whether it is final.
RESULTS = {
    1600: ("I would like to", False),
    2400: ("I would like to reserve a table for", True),
    4000: ("six people", False),
    4860: ("six people tomorrow evening.", True),
    FEEDBACK_MS + 1000: ("Mm-hmm", False),
    FEEDBACK_MS + 1900: ("Mm-hmm.", True),
    STOP_MS + 900: ("Stop", False),
    STOP_MS + 1200: ("Stop.", True),
}


class Scene:
    def __init__(self):
        self.now_ms, self.asked, self.stopped_ms = 0, [], []

    async def packets(self):
        """At real-time pace, or slower on a busy machine."""
        parts = [SAMPLE, SPEECH / "overlap/mm-hm.opus", SPEECH / "overlap/stop-george.opus"]
        lengths = [FEEDBACK_MS, STOP_MS - FEEDBACK_MS, END_MS - STOP_MS]
        audio = b"".join(pcm(part)[: 32 * ms].ljust(32 * ms, b"\0") for part, ms in zip(parts, lengths, strict=True))
        for self.now_ms in range(PACKET_MS, END_MS + 1, PACKET_MS):
            await asyncio.sleep(PACKET_MS / 1000)
            yield audio[32 * (self.now_ms - PACKET_MS) : 32 * self.now_ms]

    def check(self):
        assert [text for _, text in self.asked] == [QUESTION, "Stop."], vars(self)
        assert 4690 < self.asked[0][0] < FEEDBACK_MS
        assert STOP_MS + 500 < self.stopped_ms[0] <= self.asked[1][0], vars(self)
