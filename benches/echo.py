"""The agent's echo in the user's channel: how often it stops the agent, and whether a user still can.

python -m benches.echo OVERLAP AGENT_SPEECH WORK [duplexd's options]

OVERLAP is a labelled set of sounds over the agent, and AGENT_SPEECH a folder of sentences with an index.jsonl. Half of
the agent's turns are those, and half are synthesised. Each call is kept in WORK, as stereo with the agent second.
The name of WORK seeds the draw. In `changed`, the echo sets in, or its path changes, at some point in each call.
"""

import json
import random
import resource
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.signal
import soundfile

from models.train import channel, recordings
from models.train.utterance import RATE, Audio, find_speech
from models.train.voices import PIPER_VOICES, Piper

BINARY = Path(__file__).parents[1] / "target/release/duplexd"
CALLS, TURNS = 80, 3
LEVEL = 0.07
"""The RMS of the agent's speech, and of the user's."""
SENTENCES = [
    "Thanks for calling. I can help with bookings, opening hours and lost property.",
    "Your order should arrive on Thursday morning, and the driver will send a message before setting off.",
    "I found three flights. The first leaves at seven, and changes once in Denver.",
    "Okay. To reset it, hold the button on the back until the light turns green, then let go.",
    "Yes, that is right. The fee is waived for the first year, and after that it is billed each month.",
    "I am sorry to hear that. Let me look at your account, and see what went wrong with the payment.",
]


def _levelled(audio: Audio) -> Audio:
    spans = find_speech(audio, noisy=False)
    return audio * np.float32(LEVEL / channel.rms(np.concatenate([audio[a:b] for a, b in spans])))


def _echo(agent: Audio, rng: random.Random) -> Audio:
    """10 to 30 dB down and 50 to 300 ms late, with a tail of 0.2 to 0.6 s at 0 to 10 dB below the direct sound."""
    length = int(rng.uniform(0.2, 0.6) * RATE)
    impulse = channel.white(length, rng) * np.logspace(0, -3, length)
    impulse *= 10 ** (-rng.uniform(0, 10) / 20) / np.linalg.norm(impulse)
    impulse[0] = 1
    echo = scipy.signal.fftconvolve(np.pad(agent, (int(rng.uniform(0.05, 0.3) * RATE), 0)), impulse)[: len(agent)]
    return np.asarray(echo * channel.rms(agent) / channel.rms(echo) * 10 ** (-rng.uniform(10, 30) / 20), np.float32)


def make(overlap: Path, speech: Path, work: Path) -> None:
    rng, piper = random.Random(work.name), cache(lambda name: Piper(f"en_US-{name}-medium"))
    real = [json.loads(line)["file"] for line in (speech / "index.jsonl").read_text().splitlines()]

    @cache
    def synthesised(name: str, text: str) -> Audio:
        return piper(name).say(piper(name).phonemes(text, rng), 1)[0]

    def turns(count: int, index: int) -> list[Audio]:
        if index % 2:
            return [_levelled(recordings.load(speech / file)[: 7 * RATE]) for file in rng.sample(real, count)]
        name = rng.choice(PIPER_VOICES)
        return [_levelled(synthesised(name, text)) for text in rng.sample(SENTENCES, count)]

    def write(path: Path, sound: Audio, agent: Audio) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        heard = sound + channel.white(len(agent), rng) * 10 ** (-rng.uniform(55, 75) / 20)
        soundfile.write(path, np.stack([heard, agent], 1).clip(-1, 1), RATE)

    for index in range(CALLS):
        agent = np.concatenate([np.pad(turn, (RATE // 2, 3 * RATE // 2)) for turn in turns(TURNS, index)])
        write(work / f"alone/{index}.wav", _echo(agent, rng), agent)
        before = _echo(agent, rng) if index < CALLS // 2 else np.zeros_like(agent)
        change = int(rng.uniform(0.3, 0.6) * len(agent))
        write(work / f"changed/{index}.wav", np.concatenate([before[:change], _echo(agent, rng)[change:]]), agent)
    labels = []
    for index, label in enumerate(map(json.loads, (overlap / "labels.jsonl").read_text().splitlines())):
        # The user comes in from the call's first second to its sixth, and the agent talks on past them.
        lead_s, name = rng.uniform(0, 5), f"{index}.wav"
        user = np.pad(recordings.load(overlap / label["file"]), (int(lead_s * RATE), 0))
        talk = np.concatenate(
            [turn[a : b + RATE // 20] for turn in turns(4, index) for a, b in find_speech(turn, False)]
        )
        agent = np.resize(talk, len(user))
        write(work / "over" / name, user + _echo(agent, rng), agent)
        write(work / "headset" / name, user, agent)
        labels.append(json.dumps(label | {"file": name, "onset": label["onset"] + lead_s}))
    for folder in ("headset", "over"):
        (work / folder / "labels.jsonl").write_text("\n".join(labels) + "\n")


def _cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(work: Path, options: list[str]) -> dict[str, Any]:
    def run(*arguments: Any) -> list[Any]:
        output = subprocess.check_output([BINARY, *arguments, "--json", "--agent-channel=1", *options])
        return [json.loads(line) for line in output.splitlines()]

    calls, before = sorted((work / "alone").glob("*.wav")), _cpu_s()
    events = [line["event"] for line in run("run", *calls)]
    cost = 1000 * (_cpu_s() - before) / sum(soundfile.info(call).duration for call in calls)
    figures: dict[str, Any] = {"agent_turns": CALLS * TURNS, "cpu_ms_per_audio_s": round(cost, 1)}
    figures |= {event: events.count(event) for event in ("barge_in", "turn_started")}
    changed = run("run", *(work / "changed").glob("*.wav"))
    figures["changed"] = {"calls": CALLS, "barge_in": sum(line["event"] == "barge_in" for line in changed)}
    for folder in ("over", "headset"):
        row = run("eval", work / folder)[0]["rows"][-1]
        figures[folder] = {name: row.get(name) for name in ("recall", "false_rate", "delay_median_ms")}
    return figures


if __name__ == "__main__":
    overlap, speech, work = map(Path, sys.argv[1:4])
    if not (work / "over/labels.jsonl").exists():
        make(overlap, speech, work)
    print(json.dumps(measure(work, sys.argv[4:])))
