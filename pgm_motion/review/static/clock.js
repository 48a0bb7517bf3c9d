const FEWEST_SHOWN = 10; // frames

export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

// The playhead, the chosen range, and the frames that the timeline shows. Ranges run from `start` up to `stop`.
export class Clock {
  constructor({ start, stop, fps }, changed) {
    Object.assign(this, { start, stop, fps, changed, time: start, speed: 1, range: null, shown: { start, stop } });
    this.motion = null; // "playing", or "looping" over the range
  }

  get frame() { return Math.floor(this.time); }

  set(fields) {
    Object.assign(this, fields);
    this.changed();
  }

  seek(frame) {
    this.time = clamp(frame, this.start, this.stop - 1);
    if (this.motion === "looping") this.set({ motion: null });
    this.follow();
  }

  step(frames) {
    this.set({ motion: null });
    this.seek(this.frame + frames);
  }

  play() {
    if (!this.motion && this.frame === this.stop - 1) this.seek(this.start);
    this.set({ motion: this.motion === "playing" ? null : "playing" });
  }

  loop() {
    if (!this.range || this.motion === "looping") return this.set({ motion: null });
    this.seek(this.range.start);
    this.set({ motion: "looping" });
  }

  advance(seconds) {
    if (!this.motion) return;
    this.time += seconds * this.fps * this.speed;
    if (this.motion === "looping" && this.time >= this.range.stop) this.time = this.range.start;
    if (this.time >= this.stop) this.set({ time: this.stop - 1, motion: null });
    this.follow();
  }

  // From one frame to another, both included, in either order.
  choose(one, other) {
    const [start, last] = [Math.min(one, other), Math.max(one, other)].map(frame => clamp(frame, this.start, this.stop - 1));
    this.set({ range: { start, stop: last + 1 } });
  }

  startHere() { this.choose(this.frame, this.range?.stop > this.frame ? this.range.stop - 1 : this.stop); }

  endHere() { this.choose(this.range?.start <= this.frame ? this.range.start : this.start, this.frame); }

  unchoose() { this.set({ range: null, motion: this.motion === "playing" ? "playing" : null }); }

  show(start, length) {
    length = clamp(length, Math.min(FEWEST_SHOWN, this.stop - this.start), this.stop - this.start);
    start = clamp(start, this.start, this.stop - length);
    this.set({ shown: { start, stop: start + length } });
  }

  get length() { return this.shown.stop - this.shown.start; }

  zoom(factor, about = this.time) {
    const length = Math.max(this.length / factor, FEWEST_SHOWN);
    this.show(about - ((about - this.shown.start) * length) / this.length, length);
  }

  // To the range with room on each side, or to everything.
  fit(range = this.range) {
    const length = range ? range.stop - range.start : Infinity;
    this.show(range ? range.start - length : this.start, 3 * length);
  }

  follow() {
    if (this.time < this.shown.start || this.time >= this.shown.stop) this.show(this.time - this.length / 10, this.length);
  }

  // Where on the timeline a frame begins, from 0 to 1.
  share(frame) { return (frame - this.shown.start) / this.length; }

  text(frame, decimals = 2) {
    const seconds = +((frame - this.start) / this.fps).toFixed(decimals);
    return `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0")}`;
  }
}
