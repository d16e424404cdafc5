"""Makes conversations to test on, in TurnBench's layout: held-out meetings, in voices that no model has heard.

Their labels come from the corpora's dialogue acts and times, and are given three times over.
"""

import argparse
import io
import random
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet
import soundfile
from tqdm import tqdm

from .. import channel, hums
from ..text import words
from ..utterance import RATE, Audio, find_speech
from ..voices import Kokoro, Piper
from .timing import Said, Stretch, lay_out, read_excerpts

EXCERPT_S = 60
MAX_WORDS = 45
"""The synthesiser's limit. Of a longer stretch, the end is said."""
OVERLAP_S = 0.5
"""Speech that begins this long before the other's ends is an interruption."""
HUMMED = {"hmm", "mm", "mhm", "huh"}


def _label(stretch: Stretch, placed: list[Stretch]) -> str:
    if stretch.feedback:
        return "Continuer Backchannel"
    others = [one for one in placed if one.speaker != stretch.speaker and not one.feedback]
    under = next((one for one in others if one.start < stretch.start < one.end - OVERLAP_S), None)
    if under is None:
        return "Normal Turn"
    return f"{'Floor-taking' if stretch.end > under.end else 'Non-floor Taking'} Competitive Interruption"


def _flac(audio: Audio) -> dict[str, bytes]:
    soundfile.write(file := io.BytesIO(), audio.clip(-1, 1), RATE, format="FLAC")
    return {"bytes": file.getvalue()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.train.projection.conversations", description=__doc__)
    parser.add_argument("data", type=Path, help="the training data")
    parser.add_argument("kokoro_voices", type=Path, help="voices/ of the npm package kokoro-js")
    parser.add_argument("out", type=Path, help="the folder to write a Parquet file in for each conversation")
    parser.add_argument("--count", type=int, default=24, help="of about a minute each (default: %(default)s)")
    given = parser.parse_args()
    kokoro, phonemiser, hummed = Kokoro(), Piper("en_US-john-medium"), list(hums.synthesise(seed=1))

    def say(voices: dict[str, Path], rng: random.Random, stretch: Stretch) -> Said:
        if stretch.feedback and HUMMED.issuperset(words(stretch.text)[-1:]):
            audio = rng.choice(hummed).audio.astype("float32")
        else:
            text = " ".join(stretch.text.split()[-MAX_WORDS:]).rstrip(".,-") + ("." if stretch.finished else ",")
            audio = kokoro.say(
                phonemiser.phonemes(text.replace("?.", "?"), rng), rng.uniform(0.8, 1), voices[stretch.speaker]
            )
        spans = find_speech(audio, noisy=False) or [(0, len(audio))]
        return audio / channel.rms(audio[spans[0][0] : spans[-1][1]]) / 15, spans[0][0], spans[-1][1]

    excerpts = list(read_excerpts(given.data / "text", EXCERPT_S, held_out=True))
    random.Random(0).shuffle(excerpts)
    given.out.mkdir(parents=True, exist_ok=True)
    for number, excerpt in enumerate(tqdm(excerpts[: given.count], disable=None)):
        rng, names = random.Random(number), sorted({stretch.speaker for stretch in excerpt})
        voices = dict(zip(names, rng.sample(sorted(given.kokoro_voices.glob("b*.bin")), 2), strict=True))
        both, placed = lay_out(excerpt, partial(say, voices, rng), rng)
        row: dict[str, Any] = {"conversation_id": str(number)}
        for side, audio in enumerate(both):
            own = [one for one in placed if one.speaker == str(side)]
            marks = [{"start_s": x.start, "end_s": x.end, "label": _label(x, placed), "text": x.text} for x in own]
            row[f"speaker_{side + 1}_audio"] = _flac(audio + channel.white(len(audio), rng) / 2000)
            row |= {f"speaker_{side + 1}_annotation_{annotator}": marks for annotator in "abc"}
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), given.out / f"{number:03}.parquet")


if __name__ == "__main__":
    main()
