// Streams the microphone or a recording to /turn, and shows what comes back.
import { STATES, Timeline } from "./timeline.js";

const LISTED_EVENTS = 200;
// A recording is followed by this much silence, so that its last turn can end.
const TAIL_MS = 2600;

const [status, talk, file, agent, eagerness, engine, shadow, token, events, legend] = [
  ...["status", "talk", "file", "agent", "eagerness", "engine", "shadow", "token", "events", "legend"],
].map((id) => document.getElementById(id));
const timelines = ["timeline", "second"].map((id) => new Timeline(document.getElementById(id)));
let call = null;

for (const [name, colour] of Object.entries(STATES)) {
  legend.appendChild(Object.assign(document.createElement("li"), { textContent: name })).style.color = colour;
}

// With several engines, two hear each call. The first decides.
const chosen = fetch("health").then(async (response) => {
  const { engines } = await response.json();
  for (const [at, select] of [engine, shadow].entries()) {
    select.append(...engines.map((name) => new Option(name)));
    select.selectedIndex = at;
    select.parentElement.hidden = timelines[1].canvas.hidden = engines.length < 2;
  }
});

function list({ audio_ms, engine, event, reason, transcript }) {
  const row = events.insertRow(0);
  for (const text of [`${(audio_ms / 1000).toFixed(2)} s`, engine, event, reason, transcript]) {
    row.insertCell().textContent = text ?? "";
  }
  events.rows[LISTED_EVENTS]?.remove();
}

function stop(message) {
  call?.abort();
  call = null;
  talk.textContent = "Talk";
  status.textContent = message;
}

function connect(signal) {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/turn?token=${encodeURIComponent(token.value)}`);
  const session_id = `console-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify({ session_id, ...message }));
  const listen = (name, listener) => socket.addEventListener(name, listener, { signal });
  signal.onabort = () => (send({ type: "reset" }), socket.close());
  listen("close", () => stop("The connection was refused or lost. Is the token right?"));
  listen("message", ({ data }) => {
    const { error, state } = JSON.parse(data);
    if (error) return stop(error);
    for (const [at, lines] of [state.decisions, state.shadow ?? []].entries()) {
      timelines[at].add(lines);
      lines.filter((line) => line.event).forEach(list);
    }
  });
  return new Promise((resolve) => listen("open", () => resolve(send)));
}

// `open` makes the source of the audio.
async function start(name, open) {
  stop(name);
  const { signal } = (call = new AbortController());
  talk.textContent = "Stop";
  events.replaceChildren();
  timelines.forEach((timeline) => timeline.clear());
  const context = new AudioContext({ sampleRate: 16000 });
  signal.addEventListener("abort", () => context.close());
  try {
    await chosen;
    const send = await connect(signal);
    const engines = { engine: engine.value, shadow: shadow.value };
    await context.audioWorklet.addModule("capture.js");
    const capture = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit" });
    (await open(context, signal)).connect(capture).connect(context.destination);
    capture.port.onmessage = ({ data }) => {
      if (signal.aborted) return;
      timelines.forEach((timeline) => timeline.hear(data));
      const audio = btoa(String.fromCharCode(...new Uint8Array(data.buffer)));
      send({ type: "audio", audio, bot_speaking: agent.checked, eagerness: eagerness.valueAsNumber, ...engines });
    };
  } catch (error) {
    if (!signal.aborted) stop(`${name} ${error.message}`);
  }
}

async function microphone(context, signal) {
  if (!navigator.mediaDevices) throw new Error("A browser gives the microphone only to localhost or https.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { autoGainControl: false, noiseSuppression: false } });
  const release = () => stream.getTracks().forEach((track) => track.stop());
  signal.aborted ? release() : signal.addEventListener("abort", release);
  return context.createMediaStreamSource(stream);
}

function play(recording) {
  if (!recording) return;
  start(`Playing ${recording.name}.`, async (context, signal) => {
    const source = new AudioBufferSourceNode(context, { buffer: await context.decodeAudioData(await recording.arrayBuffer()) });
    source.onended = () => setTimeout(() => signal.aborted || stop(`Played ${recording.name}.`), TAIL_MS);
    source.connect(context.destination);
    source.start();
    return source;
  });
}

talk.onclick = () => (call ? stop("Stopped.") : start("Listening.", microphone));
file.onchange = () => (play(file.files[0]), (file.value = ""));
document.forms.controls.onsubmit = document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => (event.preventDefault(), play(event.dataTransfer.files[0]));
addEventListener("pagehide", () => stop(""));
