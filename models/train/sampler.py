"""Training sequences, with text as a live ASR would deliver it.

Whisper's text follows its schedule in `src/asr/builtin`.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from string import ascii_lowercase

import numpy as np

from . import vocabulary as tokens
from .calls import Episode, Phrase, spread
from .encoder import CHUNK_S, FIRST_SOUND, TUNE, VECTOR_S, VOICE, VOICE_HANGOVER_S, Encoder
from .loop import autocast
from .script import Script
from .sequences import Chunk, Sequence, Vectors, interleave
from .teacher import Lesson
from .text import ANSWERS, DIGITS, FEEDBACK, FILLERS, dictation, words
from .utterance import Audio
from .vocabulary import BACKCHANNEL, COMPLETE, END, IDLE, INCOMPLETE, NONIDLE, PROMPT, Vocabulary

ASR_DELAY_CHUNKS = 1
ASR_EARLY_CHUNKS = 2
ASR_PERIOD_CHUNKS = 25
TEACHER_SHARE = 0.6
"""Of a verdict on text alone, how much is the language model's and not the corpus's."""
ENDING_LOG_ODDS = {"words": 0.85, "tune": 0.65, "second of silence": 2.2, "start": 2.3}
"""A pause's label weighs these. True labels teach the same, but too slowly to learn how words and tune add up."""
AGENT_SPEAKS = {"feedback": 0.7, "answer": 0.55, None: 0.5}


@dataclass
class Heard:
    """A call as the encoder heard it."""

    cues: Vectors
    """Log-odds, `[chunks, 2, CUES]`"""
    episodes: list[Episode]

    @classmethod
    def by(cls, encoder: Encoder, audio: Audio, episodes: list[Episode]) -> "Heard":
        with autocast():
            return cls(encoder.hear(audio).half().cpu().numpy(), episodes)

    def voiced(self, at: int) -> bool:
        return bool(self.cues[at, 1, VOICE] > 0)

    def confused(self, episode: Episode, rng: random.Random) -> "Heard":
        """As unfamiliar sounds are heard: one kind of speech is taken for another, and a noise for a little of any."""
        spoken = range(FIRST_SOUND + 1, self.cues.shape[2])
        cues = self.cues[:, :, [*range(spoken.start), *rng.sample(spoken, len(spoken))]]
        if episode.kind in ("feedback", "answer") and rng.random() < 0.7:
            # Nearly all the real voices that the encoder has heard were saying sentences.
            cues[:, :, spoken] = -np.sort(-cues[:, :, spoken])
            cues[:, :, spoken[1:]] = cues[:, :, rng.sample(spoken[1:], len(spoken) - 1)]
        elif episode.kind is None:
            first = _chunk_after(episode.phrases[0].start)
            noise = cues[first : _chunk_after(episode.phrases[0].end) + 1]
            noise[:, :, VOICE] -= noise[:, 1, VOICE].max() - rng.uniform(0, 1.5)
            cues[first:, :, FIRST_SOUND] -= rng.uniform(0, 4)
            cues[first:, :, rng.choice(spoken)] += rng.uniform(0, 4)
        return replace(self, cues=cues)

    def ending(self, phrase: Phrase, now: float) -> float | None:
        """The probability that the turn is over, in the silence after a phrase whose words a teacher has judged."""
        if phrase.ending is None:
            return None
        likely = min(max(phrase.ending, 1e-4), 0.999)
        tune = float(self.cues[:, :, TUNE].flat[round(phrase.end / VECTOR_S + 0.25)])
        signs = [math.log(likely / (1 - likely)), tune, now - phrase.end, 1]
        return 1 / (1 + math.exp(-sum(x * weight for x, weight in zip(signs, ENDING_LOG_ODDS.values(), strict=True))))


def _chunk_after(seconds: float) -> int:
    """The first chunk to end after this time."""
    return int(seconds / CHUNK_S)


class Transcriber:
    """Turns episodes whose words are known into sequences."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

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

    def _timed_words(self, episode: Episode, rng: random.Random) -> list[tuple[float, float, list[int]]]:
        """For each word: when it ends, when its phrase does, and its tokens."""
        timed = [(end, phrase.end, word) for phrase in episode.phrases for end, word in phrase.words]
        if episode.kind is None and rng.random() < 0.8:
            phrase = episode.phrases[0]
            other = " ".join(rng.choices(self.vocabulary.words[:2000], k=rng.randint(1, 3)))
            imagined = rng.choice(["you", "thank you", rng.choice(FEEDBACK + ANSWERS), other, other])
            timed = [(phrase.start + 0.1, phrase.end, word) for word in words(imagined)]
        heard = self._misheard([word for *_, word in timed], rng)
        return [(end, phrase_end, ids) for (end, phrase_end, _), ids in zip(timed, heard, strict=True)]

    def _deliver(
        self, source: int, call: Heard, episode: Episode, span: range, agent: bool, rng: random.Random
    ) -> dict[int, list[int]]:
        """The tokens that enter at each chunk."""
        timed = [word for word in self._timed_words(episode, rng) if word[0] > span.start * CHUNK_S or not episode.kind]
        arrivals: dict[int, list[int]] = defaultdict(list)
        if source == tokens.TEXT_BUILTIN:
            unheard, busy_until, asked = 0, 0, False
            for at in span:
                unheard += call.voiced(at)
                period = ASR_EARLY_CHUNKS if agent and not asked else ASR_PERIOD_CHUNKS
                if unheard and (not call.voiced(at) or (unheard >= period and at >= busy_until)):
                    unheard, busy_until, asked = 0, at + ASR_DELAY_CHUNKS, True
                    late = rng.random() < 0.06
                    while timed and timed[0][0] - 0.08 < (at + 1) * CHUNK_S:
                        arrivals[busy_until + late] += timed.pop(0)[2]
        elif source == tokens.TEXT_CLIENT and rng.random() < 0.96:
            lag, burst_s, latest = rng.uniform(0.05, 0.6), rng.choice([0.01, 0.01, 0.3, 0.8, 20]), 0
            for end, phrase_end, ids in timed:
                sent = min(-(-end // burst_s) * burst_s, phrase_end) + lag + rng.uniform(0, 0.1)
                latest = max(latest, _chunk_after(sent))
                arrivals[latest] += ids
        return arrivals

    def episode(self, call: Heard, episode: Episode, rng: random.Random, source: int = 0) -> Iterator[Sequence]:
        """The episode from its first sound on, then lone chunks of what is no turn. `source` fixes the text's."""
        source = source or rng.choices([tokens.TEXT_NONE, tokens.TEXT_CLIENT, tokens.TEXT_BUILTIN], [3, 3, 4])[0]
        context = [source, *_expectation(episode, rng)]
        agent = rng.random() < AGENT_SPEAKS.get(episode.kind, 0.2)
        feedback = agent and episode.kind == "feedback"
        # A turn that was ended too soon leaves its rest to start afresh.
        opening = rng.choice(episode.phrases) if rng.random() < 0.12 else episode.phrases[0]
        first, last_sound = _chunk_after(opening.start + 0.02), episode.phrases[-1].end + VOICE_HANGOVER_S
        span = range(first, min(_chunk_after(episode.until), len(call.cues)))
        # The engine's context starts at the first chunk that it takes for a sound.
        unheard = next((count for count, at in enumerate(span) if call.voiced(at)), 1)
        if len(span) > 1 and rng.random() < 0.8:
            span = span[min(unheard, 1) if episode.kind else unheard :]
        agent_stops = first + rng.randint(3, 9) if episode.kind and not feedback and rng.random() < 0.6 else span.stop
        text = self._deliver(source, call, episode, span, agent, rng)

        def chunk(at: int, speaking: bool, ids: list[int], target: int) -> Chunk:
            weight = 1.0 if target in (INCOMPLETE, COMPLETE) or (speaking and at < first + 6) else 0.4
            flags = context + [tokens.AGENT_SPEAKING] * speaking
            now, ending = (at + 1) * CHUNK_S, None
            if target in (INCOMPLETE, COMPLETE) and (over := [p for p in episode.phrases if p.end < now]):
                ending = call.ending(over[-1], now)
            return Chunk(call.cues[at], call.voiced(at), flags, ids, target, weight, ending)

        def state(now: float) -> int:
            if episode.kind is None or feedback:
                return BACKCHANNEL if feedback else IDLE
            if any(phrase.start + 0.02 <= now < phrase.end + VOICE_HANGOVER_S for phrase in episode.phrases):
                return NONIDLE
            return COMPLETE if now >= last_sound else INCOMPLETE

        chunks = [chunk(at, agent and at < agent_stops, text[at], state((at + 1) * CHUNK_S)) for at in span]
        yield from interleave(chunks)
        # Over the agent, Whisper gets a first glimpse, and makes some word of half a one. It has
        # put that right by the pause, and the decoder is rolled back.
        glimpse = ASR_EARLY_CHUNKS + ASR_DELAY_CHUNKS - 1
        if agent and source == tokens.TEXT_BUILTIN and len(chunks) > glimpse and rng.random() < 0.3:
            guess = self.vocabulary.encode(rng.choice(self.vocabulary.words[:4000]))
            yield from interleave([*chunks[:glimpse], replace(chunks[glimpse], text=guess)])
        quiet = range(_chunk_after(last_sound) + 1, span.stop) if episode.kind else span
        for at in rng.sample(quiet, min(len(quiet), 2 if episode.kind else 5)):
            stray = source == tokens.TEXT_CLIENT and rng.random() < 0.2
            ids = self.vocabulary.encode(rng.choice(self.vocabulary.words)) if stray else []
            yield from interleave([chunk(at, agent, ids, IDLE)])


class Sampler(Transcriber):
    """Draws on the text corpora too."""

    def __init__(self, vocabulary: Vocabulary, script: Script, turns: list[str], lessons: list[Lesson]) -> None:
        super().__init__(vocabulary)
        self.script, self.turns, self.lessons = script, turns, lessons

    def text_only(self, rng: random.Random) -> Sequence:
        """A turn with no audio, judged after every word. Gaps stand where the chunks would."""
        lesson = rng.choice(self.lessons) if rng.random() < 0.75 else None
        said = lesson.words if lesson else words(rng.choice(self.turns))
        if not lesson and rng.random() < 0.08:
            said = said[: rng.choice([0, 0, 3, 4])] + " ".join(dictation(rng)).split()
        heard = [(at, word) for at, word in enumerate(self._misheard(said, rng)) if word]
        sequence, gaps = Sequence(), rng.choice([0, 0, 12])
        sequence.add(PROMPT)
        for at, word in heard:
            verdict = COMPLETE if at == heard[-1][0] else INCOMPLETE
            sequence.add(word, verdict, 1, rng.randint(0, gaps) + (at == heard[0][0]) * rng.randint(0, 60))
            judged = [len(sequence.ids) - 1]
            if rng.random() < 0.25:
                sequence.add([END], verdict, 1, rng.choice([0, 0, 4, 8, 20]))
                judged.append(len(sequence.ids) - 1)
            if lesson:
                ending = TEACHER_SHARE * lesson.ending[at] + (1 - TEACHER_SHARE) * (verdict == COMPLETE)
                sequence.endings |= dict.fromkeys(judged, ending)
                sequence.states |= dict.fromkeys(judged, lesson.states[at])
        return sequence

    def worded(self, episode: Episode, rng: random.Random) -> Episode:
        """Gives the episode new words, and so perhaps a new kind. Few voices say the real short ones."""
        kind, phrases = episode.kind, episode.phrases

        def lend(phrase: Phrase, said: list[str], ending: float | None = None) -> Phrase:
            return replace(phrase, words=spread(said, phrase.start, phrase.end), ending=ending)

        if kind and len(phrases) == 1 and phrases[0].end - phrases[0].start < 1 and rng.random() < 0.5:
            kind = "feedback" if rng.random() < 0.5 else "answer"
            other = rng.choice(ANSWERS if rng.random() < 0.5 else self.vocabulary.words)
            return Episode(
                kind, [lend(phrases[0], words(rng.choice(FEEDBACK) if kind == "feedback" else other))], episode.until
            )
        if kind == "sentence" and len(phrases) > 2 and rng.random() < 0.25:
            kind, groups = "digits", [group.split() for group in dictation(rng)]
            if len(groups) not in (len(phrases) - 1, len(phrases)):
                kind, groups = "spelling", [rng.choices(ascii_lowercase, k=rng.choice([1, 1, 2, 3])) for _ in phrases]
            groups[:0] = [[]] * (len(phrases) - len(groups))
            if not groups[0] or rng.random() < 0.5:
                groups[0] = words(rng.choice(self.turns))[: rng.randint(2, 4)] + groups[0]
            return Episode(kind, list(map(lend, phrases, groups)), episode.until)

        seconds = [phrase.end - phrase.start for phrase in phrases if phrase.kind == "sentence"]
        lent = iter(self.script.draw(seconds, rng) if seconds else [])

        def word(phrase: Phrase) -> Phrase:
            if phrase.kind == "digits":
                return replace(phrase, words=[(end, rng.choice(DIGITS)) for end, _ in phrase.words])
            if phrase.kind == "feedback" and kind == "sentence" and rng.random() < 0.5:
                return lend(phrase, words(rng.choice(ANSWERS)))
            if phrase.kind != "sentence":
                return phrase
            said, ending = next(lent)
            return lend(phrase, said, ending if kind == "sentence" else None)

        return replace(episode, phrases=list(map(word, phrases)))


def _expectation(episode: Episode, rng: random.Random) -> list[int]:
    """The backend's hint: often right, and sometimes ignored by the caller."""
    fitting = {"digits": tokens.EXPECT_DIGITS, "spelling": tokens.EXPECT_SPELLING}
    fitting |= {"answer": tokens.EXPECT_YES_NO, "feedback": tokens.EXPECT_YES_NO}
    if episode.kind in fitting and rng.random() < (0.6 if episode.kind in ("digits", "spelling") else 0.25):
        return [fitting[episode.kind]]
    return [rng.choice(list(fitting.values()))] if rng.random() < 0.04 else []
