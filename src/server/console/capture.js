// An audio worklet that passes on its input in packets of 40 ms. With no input, it passes on silence.
const PACKET = 640;
const QUANTUM = 128;

registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    packet = new Float32Array(PACKET);
    filled = 0;

    process([[samples]]) {
      this.packet.set(samples ?? new Float32Array(QUANTUM), this.filled);
      this.filled = (this.filled + QUANTUM) % PACKET;
      if (this.filled === 0) this.port.postMessage(this.packet);
      return true;
    }
  },
);
