"""Token sequences for the decoder, with text as a live ASR would deliver it.

The rules here mirror the engine's (`src/engine/interleaved`) and Whisper's schedule
(`src/asr/whisper/schedule.rs`), so that the model is trained on what it will be given.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from torch import Tensor

from . import vocabulary as tokens
from .calls import Episode
from .encoder import CHUNK_S, VOICE_HANGOVER_S
from .text import ANSWERS, FEEDBACK, FILLERS, Script, words
from .vocabulary import BACKCHANNEL, COMPLETE, END, IDLE, INCOMPLETE, NONIDLE, PROMPT, Vocabulary

MAX_TOKENS = 320
KEPT_CHUNKS = 30
"""When the context passes `MAX_TOKENS`, it is rebuilt from this many chunks."""
ASR_DELAY_CHUNKS = 2
ASR_EARLY_CHUNKS = 2
ASR_PERIOD_CHUNKS = 25
AUDIO = -1
NO_TARGET = -100
AGENT_SPEAKS = {"feedback": 0.7, "answer": 0.55, None: 0.5}


@dataclass
class Heard:
    """A call as the encoder heard it."""

    vectors: Tensor
    """`[chunks, 2, width]`"""
    voiced: list[bool]
    episodes: list[Episode]


@dataclass
class Chunk:
    vectors: Tensor
    voiced: bool
    context: list[int]
    text: list[int]
    target: int = NO_TARGET
    weight: float = 1
    tune: int = NO_TARGET
    """In a pause, the verdict that the sound alone suggests: a side task with no misleading labels."""


@dataclass
class Sequence:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)

    def add(self, ids: list[int], target: int = NO_TARGET, weight: float = 0, gap: int = 0) -> None:
        """Appends tokens, of which the last is to predict `target`."""
        start = (self.positions[-1] + 1 if self.positions else 0) + gap
        self.ids += ids
        self.positions += range(start, start + len(ids))
        self.targets += [NO_TARGET] * (len(ids) - 1) + [target]
        self.weights += [0] * (len(ids) - 1) + [weight]


def interleave(chunks: list[Chunk]) -> Iterator[Sequence]:
    """`audio audio [text] <end> state` for each chunk.

    The state that is fed back tells only whether a voice is or was heard. A verdict would be
    copied from chunk to chunk, when each is to be judged afresh.
    """
    slots, opened = [], False
    for chunk in chunks:
        opened |= chunk.voiced
        slots.append(NONIDLE if chunk.voiced else INCOMPLETE if opened else IDLE)
    first = fresh = 0
    while fresh < len(chunks):
        sequence = Sequence()
        for at in range(first, len(chunks)):
            if at > fresh and len(sequence.ids) >= MAX_TOKENS:
                break
            chunk = chunks[at]
            lead = PROMPT if at == first else [slots[at - 1]]
            sequence.add([*lead, AUDIO, AUDIO], chunk.tune, at >= fresh)
            sequence.add([*chunk.text, END], chunk.target, chunk.weight * (at >= fresh))
            sequence.chunks.append(chunk)
        yield sequence
        fresh = first + len(sequence.chunks)
        first = max(fresh - KEPT_CHUNKS, first + 1)


def _chunk_after(seconds: float) -> int:
    """The first chunk to end after this time."""
    return int(seconds / CHUNK_S)


class Sampler:
    def __init__(self, script: Script, vocabulary: Vocabulary, turns: list[list[str]]) -> None:
        self.script, self.vocabulary, self.turns = script, vocabulary, turns

    def _misheard(self, said: list[str], rng: random.Random) -> list[list[int]]:
        """Each word's tokens as an ASR gives them. One that it drops has none."""
        errors = rng.choice([0, 0.03, 0.12]) + 0.08 * (len(said) < 3)
        drops_fillers = rng.random() < 0.6
        return [
            []
            if (drops_fillers and word in FILLERS) or rng.random() < errors / 4
            else self.vocabulary.encode(rng.choice(self.vocabulary.words) if rng.random() < errors else word)
            for word in said
        ]

    def text_only(self, rng: random.Random) -> Sequence:
        """A turn with no audio, judged after every word. Gaps stand where the chunks would."""
        heard = [word for word in self._misheard(rng.choice(self.turns), rng) if word]
        sequence, spread = Sequence(), rng.choice([0, 0, 12])
        sequence.add(PROMPT)
        for at, word in enumerate(heard, 1):
            verdict = COMPLETE if at == len(heard) else INCOMPLETE
            sequence.add(word, verdict, 1, rng.randint(0, spread) + (at == 1) * rng.randint(0, 60))
            if verdict == COMPLETE or rng.random() < 0.12:
                sequence.add([END], verdict, 1, rng.choice([0, 0, 4, 8, 20]))
        return sequence

    def _timed_words(self, episode: Episode, rng: random.Random) -> list[tuple[float, float, list[int]]]:
        """For each word: when it ends, when its phrase does, and its tokens."""
        unworded = [phrase.end - phrase.start for phrase in episode.phrases if phrase.words is None]
        lent = iter(self.script.draw(unworded, rng) if unworded else [])
        timed = []
        for phrase in episode.phrases:
            said = next(lent) if phrase.words is None else phrase.words.split()
            if episode.kind is None and rng.random() < 0.4:
                said = rng.choice([["you"], ["thank", "you"], ["oh"], [rng.choice(self.vocabulary.words)]])
            step = (phrase.end - phrase.start) / max(len(said), 1)
            timed += [(phrase.start + step * at, phrase.end, word) for at, word in enumerate(said, 1)]
        heard = self._misheard([word for *_, word in timed], rng)
        return [(end, phrase_end, ids) for (end, phrase_end, _), ids in zip(timed, heard, strict=True)]

    def _deliver(
        self, source: int, call: Heard, episode: Episode, span: range, agent: bool, rng: random.Random
    ) -> dict[int, list[int]]:
        """The tokens that enter at each chunk."""
        timed = [word for word in self._timed_words(episode, rng) if word[0] > span.start * CHUNK_S]
        arrivals: dict[int, list[int]] = defaultdict(list)
        if source == tokens.TEXT_BUILTIN:
            unheard, busy_until, asked = 0, 0, False
            for at in span:
                unheard += call.voiced[at]
                period = ASR_EARLY_CHUNKS if agent and not asked else ASR_PERIOD_CHUNKS
                if unheard and (not call.voiced[at] or (unheard >= period and at >= busy_until)):
                    unheard, busy_until, asked = 0, at + ASR_DELAY_CHUNKS, True
                    late = rng.random() < 0.03
                    while timed and timed[0][0] - 0.08 < (at + 1) * CHUNK_S:
                        arrivals[busy_until + late] += timed.pop(0)[2]
        elif source == tokens.TEXT_CLIENT and rng.random() < 0.96:
            lag, burst_s, latest = rng.uniform(0.05, 0.6), rng.choice([0.01, 0.01, 0.3, 0.8, 20]), 0
            for end, phrase_end, ids in timed:
                sent = min(-(-end // burst_s) * burst_s, phrase_end) + lag + rng.uniform(0, 0.1)
                latest = max(latest, _chunk_after(sent))
                arrivals[latest] += ids
        return arrivals

    def episode(self, call: Heard, episode: Episode, rng: random.Random) -> Iterator[Sequence]:
        """The episode from its first sound on, then lone chunks of what is no turn."""
        source = rng.choices([tokens.TEXT_NONE, tokens.TEXT_CLIENT, tokens.TEXT_BUILTIN], [2, 3, 5])[0]
        context = [source, *_expectation(episode, rng)]
        agent = rng.random() < AGENT_SPEAKS.get(episode.kind, 0.2)
        feedback = agent and episode.kind == "feedback"
        # A turn that was ended too soon leaves its rest to start afresh.
        opening = rng.choice(episode.phrases) if rng.random() < 0.12 else episode.phrases[0]
        first, last_sound = _chunk_after(opening.start + 0.02), episode.phrases[-1].end + VOICE_HANGOVER_S
        span = range(first, min(_chunk_after(episode.until), len(call.voiced)))
        if len(span) > 1 and not call.voiced[first] and rng.random() < 0.8:
            span = span[1:]
        agent_stops = first + rng.randint(3, 9) if episode.kind and not feedback and rng.random() < 0.6 else span.stop
        text = self._deliver(source, call, episode, span, agent, rng)

        def chunk(at: int, speaking: bool, ids: list[int], target: int) -> Chunk:
            weight = 1.0 if target in (INCOMPLETE, COMPLETE) or (speaking and at < first + 6) else 0.4
            flags = context + [tokens.AGENT_SPEAKING] * speaking
            tune = NO_TARGET
            for phrase in episode.phrases if episode.kind == "sentence" and target in (INCOMPLETE, COMPLETE) else []:
                if 0 < (at + 1) * CHUNK_S - phrase.end < 0.6:
                    tune = COMPLETE if phrase.final_tune else INCOMPLETE
            return Chunk(call.vectors[at], call.voiced[at], flags, ids, target, weight, tune)

        def state(now: float) -> int:
            if episode.kind is None or feedback:
                return BACKCHANNEL if feedback else IDLE
            if any(phrase.start + 0.02 <= now < phrase.end + VOICE_HANGOVER_S for phrase in episode.phrases):
                return NONIDLE
            return COMPLETE if now >= last_sound else INCOMPLETE

        yield from interleave(
            [chunk(at, agent and at < agent_stops, text[at], state((at + 1) * CHUNK_S)) for at in span]
        )
        quiet = range(_chunk_after(last_sound) + 1, span.stop) if episode.kind else span
        for at in rng.sample(quiet, min(len(quiet), 2 if episode.kind else 5)):
            stray = source == tokens.TEXT_CLIENT and rng.random() < 0.2
            ids = self.vocabulary.encode(rng.choice(self.vocabulary.words)) if stray else []
            yield from interleave([chunk(at, agent, ids, IDLE)])


def reworded(episode: Episode, rng: random.Random) -> Episode:
    """Turns a short sound that is no particular word into feedback or an answer.

    Few voices say the real ones. Without this the model knows feedback by those voices, and not by its words.
    """
    (phrase, *more), said = episode.phrases, episode.phrases[0].words
    if more or episode.kind not in ("sentence", "answer") or phrase.end - phrase.start > 1 or said in ANSWERS:
        return episode
    if said is not None and (" " in said or rng.random() < 0.3):
        return episode
    feedback = rng.random() < 0.7
    lent = " ".join(words(rng.choice(FEEDBACK if feedback else ANSWERS)))
    return Episode("feedback" if feedback else "answer", [replace(phrase, words=lent)], episode.until)


def _expectation(episode: Episode, rng: random.Random) -> list[int]:
    """The backend's hint: often right, and sometimes ignored by the caller."""
    fitting = {"digits": tokens.EXPECT_DIGITS, "spelling": tokens.EXPECT_SPELLING}
    fitting |= {"answer": tokens.EXPECT_YES_NO, "feedback": tokens.EXPECT_YES_NO}
    if episode.kind in fitting and rng.random() < (0.6 if episode.kind in ("digits", "spelling") else 0.25):
        return [fitting[episode.kind]]
    return [rng.choice(list(fitting.values()))] if rng.random() < 0.04 else []
