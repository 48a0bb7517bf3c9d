import { Film } from "./film.js";
import { drawLanes, get, make } from "./shared.js";

const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#444444"]; // for any eyes
const colourOf = index => index >= 0 && COLOURS[index % COLOURS.length];
const EXAMPLES = 6;

export class MovemeView {
  constructor(page, places) {
    Object.assign(this, { page, places, length: page.state.frames, rate: page.state.fps, asked: 0, span: [0, 1], known: [] });
    this.animal = make("canvas", { width: 260, height: 260 });
    // Inputs are made once, so that an update never takes the keyboard away from one.
    this.tiles = page.state.movemes.map(({ id }, index) => ({
      canvas: make("canvas", { width: 110, height: 90 }),
      steps: this.examples(index),
      input: make("input", {
        type: "text", ariaLabel: `Name of moveme ${id}`,
        onchange: ({ target }) => page.act("answer", { moveme: id, label: target.value }),
      }),
    }));
    this.grid = make("div", { className: "grid" }, ...this.tiles.map(({ canvas, steps, input }) => make("div", { hidden: !steps.length }, canvas, input)));
    this.question = make("div");
    const typed = make("input", { type: "text", placeholder: "A new behaviour, then Enter" });
    typed.onkeydown = ({ key }) => {
      if (key !== "Enter") return;
      this.label(typed.value);
      typed.value = "";
      typed.blur();
    };
    get("panel").replaceChildren(this.question, make("div", { className: "row" }, typed),
      make("p", { className: "note" }, "The span plays on the left. Teaching starts once two behaviours have a bout. Type under a moveme to name it; those with one name are merged."));
    const { video } = page.state;
    this.picture = make("canvas", { id: "video", hidden: !video });
    this.film = video && new Film(async reel => (await page.ask(`${page.item.id}/pictures/${reel}`)).blob(), video.reel);
    const shown = make("div", { className: "shown" }, this.picture, this.animal);
    get("stage").replaceChildren(make("div", { className: video ? "animals filmed" : "animals" }, shown, this.grid));
    const edge = side => () => { this.span[side] = Math.floor(page.time) + side; this.showPanel(); };
    this.keys = { n: () => this.ask(this.asked + 1), "[": edge(0), "]": edge(1) };
    get("keys").replaceChildren(make("kbd", {}, "["), " ", make("kbd", {}, "]"), " start and end a span here");
  }

  close() {}

  update(before) {
    const { movemes, moveme, behaviour, behaviours, answers, trouble } = this.page.state;
    const merged = movemes.map(({ name }) => movemes.findIndex(other => other.name === name));
    const at = (steps, share) => steps[Math.floor(share * steps.length)];
    drawLanes(["moveme", ...behaviours], 22, (lane, share) =>
      lane ? at(behaviour, share) === lane - 1 && colourOf(lane - 1) : colourOf(merged[at(moveme, share)]));
    this.tiles.forEach(({ input }, index) => {
      if (document.activeElement !== input && this.page.busy < 2) input.value = movemes[index].name;
      input.style.borderLeftColor = colourOf(merged[index]);
    });
    const bouts = all => all.filter(answer => !answer.moveme);
    this.known = [...new Set([...this.known, "none", ...bouts(answers).map(answer => answer.label), ...behaviours])]; // keys never move
    this.known.slice(0, 9).forEach((label, rank) => (this.keys[rank + 1] = () => this.label(label)));
    if (before && bouts(before.answers).length >= bouts(answers).length) this.showPanel();
    else this.ask(0);
    if (trouble) return `Kept, but not taught: ${trouble}`;
    const changed = behaviour.filter((own, step) => behaviours[own] !== before?.behaviours[before.behaviour[step]]).length;
    return changed ? `Taught again: ${((changed * this.page.state.frames_a_step) / this.rate).toFixed(1)} s changed.` : "Kept.";
  }

  describe([{ moveme, start, stop, label }]) { return moveme ? `Moveme ${moveme} is ${label}` : `${label}, frames ${start} to ${stop - 1}`; }

  // The steps of a moveme's longest bouts, one after another.
  examples(index) {
    const bouts = [];
    this.page.state.moveme.forEach((own, step, all) => {
      if (own === index && all[step - 1] !== index) bouts.push([]);
      if (own === index) bouts.at(-1).push(step);
    });
    return bouts.sort((one, other) => other.length - one.length).slice(0, EXAMPLES).flat();
  }

  ask(number) {
    this.asked = number % this.page.state.spans.length;
    this.span = [...this.page.state.spans[this.asked]];
    this.page.seek(this.span[0]);
    this.showPanel();
  }

  showPanel() {
    const [start, stop] = this.span.map(frame => (frame / this.rate).toFixed(1));
    this.question.replaceChildren(
      make("h2", {}, `What happens from ${start} to ${stop} s?`),
      ...this.known.map((label, rank) => make("button", { className: "wide", onclick: () => this.page.busy || this.label(label) }, make("kbd", {}, `${rank + 1}`), label)),
    );
  }

  label(label) { this.page.act("answer", { start: this.span[0], stop: this.span[1], label }); }

  animate(seconds) {
    const { frames_a_step: stride, moveme } = this.page.state;
    const tick = Math.floor(seconds * this.rate);
    for (const { canvas, steps } of this.tiles) if (steps.length) this.draw(canvas, steps[Math.floor(tick / stride) % steps.length]);
    const [start, stop] = this.span;
    const isAsking = !this.page.playing && this.page.time === start && stop > start;
    const frame = isAsking ? start + (tick % (stop - start)) : Math.floor(this.page.time);
    this.draw(this.animal, Math.min(Math.round(frame / stride), moveme.length - 1));
    this.film?.draw(this.picture, frame);
  }

  // Each part, with its path over the last few steps.
  draw(canvas, step) {
    const { parts } = this.page.state;
    const pen = canvas.getContext("2d");
    const place = (at, part) => {
      const [across, up] = this.places.subarray(2 * (Math.max(at, 0) * parts + part));
      return [canvas.width / 2 + 0.42 * canvas.height * across, canvas.height * (0.5 - 0.42 * up)];
    };
    pen.clearRect(0, 0, canvas.width, canvas.height);
    for (let part = 0; part < parts; part++) {
      pen.fillStyle = pen.strokeStyle = colourOf(part);
      pen.beginPath();
      for (let back = 0; back < 6; back++) pen.lineTo(...place(step - back, part));
      pen.stroke();
      pen.beginPath();
      pen.arc(...place(step, part), canvas.height / 40, 0, 7);
      pen.fill();
    }
  }

  show(frame) { return `frame ${this.page.state.first_frame + frame}, ${(frame / this.rate).toFixed(1)} s`; }
}
