// The last seconds of a call, in lanes that share the audio clock.
export const STATES = {
  idle: "#6b7686",
  nonidle: "#4c8dff",
  incomplete: "#f2b23e",
  complete: "#3ecf8e",
  backchannel: "#c084fc",
};
const SPAN_MS = 12000;
const CHUNK_MS = 160;
const PEAK_MS = 10;
const MARGIN = 96;
const LANES = { audio: 66, state: 136, "end of turn": 188, words: 246, events: 288 };
const INK = "#e4e7ec";
const FAINT = "#98a2b3";

export class Timeline {
  constructor(canvas) {
    this.canvas = canvas;
    this.clear();
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  clear() {
    Object.assign(this, { now: 0, peaks: [], lines: [] });
  }

  hear(samples) {
    for (let at = 0; at < samples.length; at += 16 * PEAK_MS, this.now += PEAK_MS) {
      this.peaks.push(Math.max(...samples.subarray(at, at + 16 * PEAK_MS).map(Math.abs)));
    }
    this.peaks = this.peaks.slice(-SPAN_MS / PEAK_MS);
    requestAnimationFrame(() => this.draw());
  }

  add(lines) {
    this.lines = [...this.lines, ...lines].filter((line) => line.audio_ms > this.now - SPAN_MS + CHUNK_MS);
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = Object.assign(this.canvas.getContext("2d"), { font: "13px system-ui", textBaseline: "middle" });
    pen.scale(devicePixelRatio, devicePixelRatio);
    const start = Math.max(this.now - SPAN_MS, 0);
    const scale = (width - MARGIN - 16) / SPAN_MS;
    const x = (ms) => MARGIN + (ms - start) * scale;
    const box = (colour, ...place) => Object.assign(pen, { fillStyle: colour }).fillRect(...place);
    const text = (colour, ...place) => Object.assign(pen, { fillStyle: colour }).fillText(...place);

    text(INK, this.lines.at(-1)?.engine ?? "", 12, 12, MARGIN - 16);
    for (const [name, y] of Object.entries(LANES)) text(FAINT, name, 12, y);
    for (let second = Math.ceil(start / 1000); second * 1000 < start + SPAN_MS; second++) {
      box("#2a303b", x(second * 1000), 0, 1, height);
      text(FAINT, `${second} s`, x(second * 1000) + 4, 12);
    }
    this.peaks.forEach((peak, at) => {
      const half = 0.5 + 44 * Math.sqrt(Math.min(peak, 1));
      box(FAINT, x(start + at * PEAK_MS), LANES.audio - half, PEAK_MS * scale, 2 * half);
    });
    let [wordsEnd, row] = [0, 0];
    for (const line of this.lines) {
      const [left, wide] = [x(line.audio_ms - CHUNK_MS), CHUNK_MS * scale - 1];
      if (line.event) {
        const y = LANES.events - 12 + 18 * (row++ % 3);
        box(INK, x(line.audio_ms), 24, 1, y - 16);
        text(INK, line.event, x(line.audio_ms) + 4, y);
        continue;
      }
      box(STATES[line.state], left, LANES.state - 11, wide, 22);
      box(STATES.complete, left, LANES["end of turn"] + 30, wide, -1 - 59 * line.end_of_turn);
      if (line.words) {
        text(INK, line.words, (wordsEnd = Math.max(left, wordsEnd)), LANES.words);
        wordsEnd += pen.measureText(`${line.words} `).width;
      }
    }
  }
}
