import { Scoring } from "./scoring.js";
import { AnimalStage } from "./stage.js";
import { PAIR, colourOf } from "./colours.js";

const FIRST_SHOWN = 120; // seconds

// The review of a segmented recording, for one `individual` or for the pair.
export class BehaviourView {
  Stage = AnimalStage;
  Panel = Scoring;
  key = Symbol();
  help = [["1 to 9", "label the range; in play, start and stop a bout"], ["W", "the next animal, or the pair"], ["K", "keypoints"], ["V", "turn the drawing over"]];

  constructor(session) {
    const { individuals } = session.about;
    this.choices = individuals.length > 1 ? [...individuals, PAIR] : individuals;
    Object.assign(this, { session, clock: session.clock, individual: individuals[0], wereAsked: new Set(), begun: null, showsKeypoints: true, isFlipped: false });
    this.clock.show(this.clock.start, FIRST_SHOWN * this.clock.fps);
  }

  get names() { return this.session.record.keys; }

  get traced() { return this.individual; }

  get keys() {
    return {
      ...Object.fromEntries(this.names.slice(0, 9).map((label, rank) => [rank + 1, () => this.score(label)])),
      n: () => this.ask(),
      w: () => this.watch(this.choices[(this.choices.indexOf(this.individual) + 1) % this.choices.length]),
      k: () => this.set({ showsKeypoints: !this.showsKeypoints }),
      v: () => this.set({ isFlipped: !this.isFlipped }),
      escape: () => (this.begun ? this.set({ begun: null }) : this.clock.unchoose()),
    };
  }

  set(fields) {
    Object.assign(this, fields);
    this.session.changed();
  }

  update(before) {
    if (!before) this.ask();
    this.session.changed();
  }

  watch(individual) {
    this.leave();
    this.set({ individual });
    this.session.infer();
  }

  // The least sure that has not been shown. It does not wait for teaching, so nothing jumps when that ends.
  ask() {
    const questions = this.state.questions.filter(({ start }) => !this.wereAsked.has(start));
    if (!questions.length) this.wereAsked.clear();
    const question = questions[0] ?? this.state.questions[0];
    if (!question) return;
    this.wereAsked.add(question.start);
    this.goTo(question);
    this.question = this.clock.range;
  }

  // Loop over a question, an answer or a bout.
  goTo({ start, stop, individual }) {
    if (start === undefined) return;
    this.leave();
    if (individual !== undefined && individual !== this.individual) this.watch(individual);
    this.clock.set({ motion: null });
    this.clock.choose(start, stop - 1);
    this.clock.loop();
  }

  // The next bout of a moveme, from the start again after the last.
  goToMoveme(moveme) {
    const { start, stop, kind } = this.state.movemes;
    const after = this.clock.range?.start ?? this.clock.frame;
    const later = kind.findIndex((own, run) => own === moveme && start[run] > after);
    const run = later < 0 ? kind.indexOf(moveme) : later;
    if (run >= 0) this.goTo({ start: start[run], stop: stop[run] });
  }

  get labelsRange() { return Boolean(this.clock.range) && this.clock.motion !== "playing" && !this.begun; }

  // Without a range, or in play, a label's key starts a bout. The same key ends it, and another starts the next.
  score(label) {
    const { range, frame } = this.clock;
    if (this.labelsRange) {
      this.session.change("answer", { ...range, label, individual: this.individual });
      return range === this.question && this.ask();
    }
    const isEnding = this.begun?.label === label;
    this.leave();
    this.clock.unchoose();
    if (!isEnding) this.set({ begun: { label, start: frame } });
  }

  // End the bout that was begun, before the frame that is shown; at the recording's end, with it.
  leave() {
    if (!this.begun) return;
    const { label, start } = this.begun;
    const { frame, stop: end } = this.clock;
    const stop = frame === end - 1 ? end : frame;
    this.set({ begun: null });
    if (stop !== start) this.session.change("answer", { start: Math.min(start, stop), stop: Math.max(start, stop), label, individual: this.individual });
  }

  add(label) { this.session.change("answer", { label }); }

  // Movemes with one name have one colour.
  get movemeColours() {
    const names = this.session.about.tiles.map(({ moveme }) => this.state.names[moveme] ?? moveme);
    return names.map(name => colourOf(names.indexOf(name)));
  }

  lanes(curves) {
    const colours = this.movemeColours;
    const movemes = { title: "movemes", height: 22, draw: track => track.runs(this.state.movemes, moveme => colours[moveme]) };
    const laneOf = (label, rank) => {
      const bouts = this.session.record.bouts.filter(bout => bout.label === label && bout.individual === this.individual);
      const curve = curves.find(({ title }) => title === label);
      const found = this.state.found[label];
      const draw = track => {
        if (found) track.runs(found, () => `${colourOf(rank)}30`, 0.3, 0.96);
        if (curve) track.curve(curve.seen, colourOf(rank), 0, 1, 0.32);
        bouts.forEach(bout => track.bar(bout, colourOf(rank), 0.04, 0.24));
        if (this.begun?.label === label) track.bar({ start: this.begun.start, stop: Math.max(this.clock.frame, this.begun.start + 1) }, "#111", 0.04, 0.24);
      };
      return { title: label, note: rank < 9 && `key ${rank + 1}`, height: 44, colour: colourOf(rank), draw, isLive: this.begun?.label === label };
    };
    return { pinned: [movemes], scrolled: this.names.map(laneOf) };
  }
}
