import { html, useLayoutEffect, useRef } from "../lib/preact.min.js";
import { counted, useEachPicture } from "../parts.js";
import { CLUTTER, MarkerPanel } from "./panel.js";

const TRAIL = 20; // frames
const GAP = "#f3c6c0";
const SEEN = "#b9c6d6";

// A marker's gaps, from its runs. Those before its first sight and after its last cannot be filled, and are none.
function gapsOf({ runs, filled }) {
  const isFilled = new Set(filled);
  const between = runs.start.slice(1).map((stop, run) => ({ start: runs.stop[run], stop, isFilled: isFilled.has(runs.stop[run]) }));
  return between.filter(({ start, stop }) => stop > start);
}

function Stage({ view }) {
  const element = useRef();
  useLayoutEffect(() => {
    view.viewer = new Viewer(element.current, view.session.about.figure);
    view.viewer.onpick = point => view.choose(point);
    return () => view.viewer.dispose();
  }, []);
  useEachPicture(() => view.paint());
  return html`<div id="stage" ref=${element} />`;
}

// The review of a trial. What is `chosen` is a marker by its `name`, or else a `tracklet` that has none.
export class MarkerView {
  Stage = Stage;
  Panel = MarkerPanel;
  key = Symbol();
  countsFrames = true;
  savesAll = true;
  help = [["1 2 3", "answer"], ["C", "no marker"], ["A", "another name"], ["X", "swap"], ["G", "next gap"], ["F", "fill it"], ["L", "names"], ["T", "trails"]];

  constructor(session) {
    Object.assign(this, { session, clock: session.clock, chosen: null, asked: -1, changes: [], showsNames: false, hasTrails: false });
    const focus = id => () => document.getElementById(id)?.focus();
    const option = rank => () => this.chosen?.options?.[rank] && this.answer(this.chosen.options[rank].label);
    this.keys = {
      1: option(0), 2: option(1), 3: option(2),
      c: () => this.answer(CLUTTER),
      a: focus("another"),
      x: focus("swap"),
      n: () => this.ask(this.asked + 1),
      g: () => this.nextGap(),
      f: () => this.fill(this.marker?.gaps.find(({ start, stop }) => start <= this.clock.frame && this.clock.frame < stop)),
      l: () => this.set({ showsNames: !this.showsNames }),
      t: () => this.set({ hasTrails: !this.hasTrails }),
    };
  }

  set(fields) {
    Object.assign(this, fields, { painted: null });
    this.session.changed();
  }

  get names() { return [...this.markers.map(({ title }) => title), CLUTTER]; }

  get marker() { return this.markers[this.chosen?.name]; }

  get traced() { return this.chosen && { name: this.chosen.name, tracklet: this.chosen.tracklet }; }

  leave() {}

  // It moves on only from a question whose answer changed no other marker.
  update(before) {
    const { markers, changes } = this.state;
    const { answered } = this;
    this.set({ markers: markers.map(marker => ({ ...marker, gaps: gapsOf(marker) })), changes, answered: null, asked: -1 });
    this.isFromElsewhere = !before;
    if (!before || (answered?.wasAsked && changes.length <= 1)) return this.ask(0);
    if (answered) this.chosen = { ...answered.point, name: this.names.slice(0, -1).indexOf(answered.label) };
    else if (this.chosen?.options) this.chosen = this.state.questions.find(({ point }) => point === this.chosen.point) ?? null;
  }

  ask(number) {
    const { questions } = this.state;
    this.asked = number % questions.length || 0;
    const question = questions[this.asked];
    this.clock.unchoose();
    if (question) this.clock.step(question.frame - this.clock.frame);
    this.set({ chosen: question ?? null, isFacing: Boolean(question) });
  }

  choose(chosen) {
    this.clock.set({ motion: null });
    this.set({ chosen });
  }

  // To an answer, a change or a gap.
  goTo({ frame, start, stop, label }) {
    const name = this.names.slice(0, -1).indexOf(label);
    if (name >= 0) this.choose({ name });
    if (start !== undefined && this.clock.length > 100 * (stop - start)) this.clock.show(start - 10 * (stop - start), 21 * (stop - start));
    this.clock.step((frame ?? start) - this.clock.frame);
  }

  nextGap() {
    const open = this.markers.flatMap(({ title, gaps }) => gaps.filter(gap => !gap.isFilled).map(gap => ({ ...gap, label: title })));
    const own = open.filter(gap => gap.label === this.marker?.title && gap.start > this.clock.frame);
    const gap = own[0] ?? open.find(({ label }) => this.names.indexOf(label) > (this.chosen?.name ?? -1)) ?? open[0];
    if (gap) this.goTo(gap);
  }

  fill(gap) {
    if (!gap || gap.isFilled) return;
    const { parts } = this.session.about.figure;
    const fill = Math.ceil((100 * (gap.stop - gap.start)) / this.clock.fps) / 100;
    const individual = this.markers.length > parts.length ? Math.floor(this.chosen.name / parts.length) : "";
    this.session.change("answer", { fill, individual, label: parts[this.chosen.name % parts.length], start: gap.start, stop: gap.stop });
  }

  fillAll(fill) { this.session.change("answer", { fill, ...this.clock.range }); }

  isChosen({ name, tracklet }) { return this.chosen?.name >= 0 ? name === this.chosen.name : tracklet === this.chosen?.tracklet; }

  // It is about the point that is black now, so it waits until the names on the page are up to date.
  answer(typed, swap = false) {
    const { session, clock } = this;
    if (!this.chosen) return;
    if (session.isBusy) {
      session.say("Not taken, as the last answer was still being worked out. Give it again.", true);
      return false;
    }
    const label = this.names.find(name => name === typed) ?? this.names.find(name => name.toLowerCase() === typed.toLowerCase()) ?? typed;
    const shown = session.points.in(clock.frame)?.find(point => this.isChosen(point) && !point.isFilled);
    const point = shown ?? (this.chosen.point >= 0 && this.chosen);
    if (!point) return session.say("That marker is not seen in this frame. Go to one that shows it.", true);
    const answered = { label, point: { point: point.point, tracklet: point.tracklet }, wasAsked: Boolean(this.chosen.options) && !clock.range };
    session.change("answer", { point: point.point, label, swap, ...clock.range }, () => (this.answered = answered));
  }

  paint() {
    const { viewer, clock: { frame }, session } = this;
    const points = session.points.in(frame);
    if (!points || points === this.painted) return;
    this.painted = points;
    viewer.titles = this.names;
    viewer.showsNames = this.showsNames;
    viewer.chosen = points.find(point => this.isChosen(point));
    viewer.show(points, this.hasTrails ? this.trailsTo(frame) : []);
    if (this.isFacing && viewer.chosen) viewer.face(viewer.chosen);
    this.isFacing = false;
  }

  trailsTo(frame) {
    const last = new Map();
    const ends = [];
    for (let earlier = Math.max(this.clock.start, frame - TRAIL); earlier <= frame; earlier++) {
      for (const { place, name, tracklet } of this.session.points.in(earlier) ?? []) {
        const whose = name < 0 ? -1 - tracklet : name;
        if (last.has(whose)) ends.push(...last.get(whose), ...place);
        last.set(whose, place);
      }
    }
    return ends;
  }

  lanes(curves) {
    const { sides, axes = ["x", "y"] } = this.session.about.figure;
    const colourOf = name => Viewer.COLOURS[sides[name % sides.length] ?? "nameless"];
    const traceOf = axis => {
      const curve = curves.find(({ title }) => title === axis);
      const values = curve ? [curve.seen, curve.filled].flatMap(({ low, high }) => [...low, ...high]) : [];
      const [least, most] = [Math.min(...values), Math.max(...values)];
      const draw = track => {
        if (!curve) return;
        track.curve(curve.seen, colourOf(this.chosen.name), least, most);
        track.curve(curve.filled, Viewer.COLOURS.filled, least, most);
      };
      return { title: axis, height: 36, note: values.length ? `${+least.toPrecision(4)} to ${+most.toPrecision(4)}` : "", draw };
    };
    const laneOf = ({ title, runs, gaps }, name) => {
      const open = gaps.filter(gap => !gap.isFilled).length;
      const draw = track => {
        track.runs(runs, isDoubtful => (isDoubtful ? Viewer.COLOURS.doubtful : SEEN), 0.25, 0.75);
        gaps.forEach(gap => track.bar(gap, gap.isFilled ? Viewer.COLOURS.filled : GAP, 0.06, 0.94));
      };
      const note = runs.start.length ? open > 0 && counted(open, "gap") : "never seen";
      return { title, note, draw, height: 17, colour: colourOf(name), isChosen: name === this.chosen?.name, choose: () => this.choose({ name }) };
    };
    return { pinned: axes.toSorted().map(traceOf), scrolled: this.markers.map(laneOf) };
  }
}
