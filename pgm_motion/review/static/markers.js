import { drawLanes, get, make, percent } from "./shared.js";

const CLUTTER = "(clutter)";
const TRAIL = 20; // frames

export class MarkerView {
  constructor(page, places) {
    const { parts, edges, reach, frames, fps } = page.state;
    Object.assign(this, { page, places, length: frames.length, rate: fps, asked: 0, point: -1, hasTrails: false, span: null });
    this.viewer = new Viewer(get("stage"), parts, edges, reach);
    this.viewer.onpick = index => this.choose(page.state.start[Math.floor(page.time)] + index);
    const redrawn = change => () => { change(); page.seek(page.time); };
    this.keys = {
      n: () => this.ask(this.asked + 1),
      l: redrawn(() => (this.viewer.showsNames = !this.viewer.showsNames)),
      t: redrawn(() => (this.hasTrails = !this.hasTrails)),
      "[": () => this.mark(0),
      "]": () => this.mark(1),
      escape: () => { this.span = null; this.choose(this.point, this.options); },
      a: () => get("another")?.focus(),
      x: () => get("swap")?.focus(),
      c: () => this.answer({ label: CLUTTER }),
      ...Object.fromEntries([0, 1, 2].map(rank => [rank + 1, () => this.options[rank] && this.answer(this.options[rank])])),
    };
    get("keys").replaceChildren(make("kbd", {}, "L"), " names ", make("kbd", {}, "T"), " trails ",
      make("kbd", {}, "["), " ", make("kbd", {}, "]"), " start and end a span ", make("kbd", {}, "Esc"), " no span. Click any point to name it.");
  }

  close() { this.viewer.renderer.dispose(); }

  animate() {}

  update(before) {
    const { state } = this.page;
    drawLanes(state.parts, 13, (lane, share) => {
      const seen = state.timeline[lane][Math.floor(share * state.timeline[lane].length)];
      return seen > 0.9 ? Viewer.SURE : seen > 0.1 && Viewer.DOUBTFUL;
    });
    this.span = null;
    this.ask(0);
    return before ? this.changesSince(before) : "";
  }

  // A line for each old and new name, with its frames.
  changesSince(before) {
    const { tracklet, name, start, frames } = this.page.state;
    const changes = new Map();
    let count = 0;
    frames.forEach((frame, at) => {
      for (let point = start[at]; point < start[at + 1]; point++) {
        const [old, now] = [before.name[before.tracklet[point]], name[tracklet[point]]];
        if (old === now) continue;
        const change = `${this.nameOf(old)} → ${this.nameOf(now)}`;
        changes.set(change, [changes.get(change)?.[0] ?? frame, frame]);
        count++;
      }
    });
    const lines = [...changes].map(([change, [first, last]]) => `${change}, frames ${first} to ${last}`);
    return count ? [`${count} points changed:`, ...lines].join("\n") : "No name changed.";
  }

  describe(rows) {
    const [{ frame, until }] = rows;
    const names = [...new Set(rows.map(row => row.label))].join(" and ");
    return until === null ? `${names}, at frame ${frame}` : `${names}, frames ${frame} to ${Math.max(...rows.map(row => row.until))}`;
  }

  nameOf(name) { return name < 0 ? CLUTTER : this.page.state.parts[name % this.page.state.parts.length]; }

  ask(number) {
    const { questions } = this.page.state;
    this.asked = number % questions.length || 0;
    const question = questions[this.asked];
    this.choose(question?.point ?? -1, question?.options);
    if (question) this.viewer.face(this.viewer.chosen);
  }

  // Start or end the span at the frame that is shown.
  mark(side) {
    this.span ??= [0, this.length];
    this.span[side] = Math.floor(this.page.time) + side;
    this.showPanel();
  }

  choose(point, options = []) {
    Object.assign(this, { point, options });
    this.page.playing = false;
    this.page.seek(point < 0 ? this.page.time : this.page.state.start.findLastIndex(first => first <= point));
    this.showPanel();
  }

  showPanel() {
    const { parts, questions, summary, individuals, frames } = this.page.state;
    const { point, options, span } = this;
    const title = ({ label, individual }) => (individuals > 1 && label !== CLUTTER ? `${individual}:${label}` : label);
    const button = (option, key, note) => make("button", { className: "wide", onclick: () => this.answer(option) },
      make("kbd", {}, key), title(option), make("small", {}, note));
    const every = Array.from({ length: individuals }, (_, individual) => parts.map(label => ({ label, individual }))).flat();
    // A name is taken on Enter or a click, so that typing its first letters answers nothing.
    const chooser = (id, text, swap) => {
      const chosen = () => select.selectedIndex && this.answer({ ...every[select.selectedIndex - 1], swap });
      let isTyping = false;
      const select = make("select", {
        id, ariaLabel: text,
        onpointerdown: () => (isTyping = false),
        onchange: () => isTyping || chosen(),
        onkeydown: event => {
          isTyping = true;
          if (event.key === "Enter") { event.preventDefault(); chosen(); }
          if (event.key === "Escape") select.blur();
        },
      }, ...[text, ...every.map(title)].map(name => make("option", {}, name)));
      return select;
    };
    const reach = span ? `For frames ${frames[span[0]]} to ${frames[span[1] - 1]} only.` : "For as long as it can be followed.";
    const heading = options.length > 1 ? `Is the black point ${options.slice(0, 2).map(title).join(" or ")}?` : "What is the black point?";
    const choices = [
      make("h2", {}, heading),
      ...options.map((option, rank) => button(option, `${rank + 1}`, percent(option.chance))),
      button({ label: CLUTTER }, "C", "no marker"),
      make("div", { className: "row" }, make("kbd", {}, "A"), chooser("another", "Another name…", false)),
      make("div", { className: "row" }, make("kbd", {}, "X"), chooser("swap", "Swap with…", true)),
      make("p", { className: "note" }, reach),
    ];
    get("panel").replaceChildren(
      ...(point < 0 ? [make("h2", {}, "No questions are left")] : choices),
      make("p", { className: "note" }, `${questions.length} in the queue. ${summary.join(" ")}`),
    );
  }

  answer({ label, individual, swap }) {
    if (this.point >= 0 && !this.page.busy) this.page.act("answer", { point: this.point, label, individual, swap, span: this.span });
  }

  show(frame) {
    const { start, tracklet, name, doubt, frames } = this.page.state;
    const place = point => this.places.subarray(3 * point, 3 * point + 3);
    const pointsIn = at => Array.from({ length: start[at + 1] - start[at] }, (_, index) => start[at] + index);
    const trails = [];
    const last = new Map();
    for (let at = this.hasTrails ? Math.max(0, frame - TRAIL) : frame; at <= frame; at++) {
      for (const point of pointsIn(at)) {
        if (last.has(tracklet[point])) trails.push(...place(last.get(tracklet[point])), ...place(point));
        last.set(tracklet[point], point);
      }
    }
    const points = pointsIn(frame);
    this.viewer.chosen = points.findIndex(point => tracklet[point] === tracklet[this.point]);
    this.viewer.show(points.map(point => [...place(point), name[tracklet[point]], doubt[tracklet[point]]]), trails);
    return `frame ${frames[frame]}`;
  }
}
