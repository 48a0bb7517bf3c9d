import { BehaviourView } from "./animals/behaviour.js";
import { Answers } from "./answers.js";
import { html, render } from "./lib/preact.min.js";
import { Choice, painters, percent } from "./parts.js";
import { Session } from "./session.js";
import { Timeline } from "./timeline.js";
import { Transport } from "./transport.js";
import { MarkerView } from "./trials/markers.js";

const LONGEST_PAUSE = 0.25; // seconds between two pictures, as when the tab was hidden
const HELP = [
  ["Space", "play"], ["← →", "step; ten with Shift"], ["[ ]", "start and end a range"], ["P", "loop it"], ["Esc", "no range"],
  ["+ −", "zoom, as does the wheel on the axis"], ["Z", "zoom to the range, or out"], ["N", "next question"], ["U R S", "undo, redo, save"],
];

let isDue = false;
function redraw() {
  if (!isDue) queueMicrotask(() => {
    isDue = false;
    document.body.classList.toggle("busy", session.isBusy);
    render(html`<${Page} />`, document.body);
  });
  isDue = true;
}

const session = new Session({ markers: MarkerView, movemes: BehaviourView }, redraw);

function Page() {
  const { view, item, status, record } = session;
  const line = own => html`
    <${Choice} aria-current=${own === item || undefined} note=${own.doubt === null ? "…" : percent(own.doubt)} onClick=${() => session.open(own)}>${own.name}<//>`;
  return html`
    <nav>
      <h1>Review</h1>
      <p class="note">With the share that is in doubt</p>
      <div id="items">${session.items.map(line)}</div>
      ${view && html`<${Answers} key=${item.id} session=${session} />`}
    </nav>
    ${view ? html`
      <main key=${view.key}>
        <${view.Stage} view=${view} />
        <${Transport} clock=${session.clock} />
        <${Timeline} session=${session} />
      </main>` : html`<main />`}
    <aside>
      ${view && html`
        <div class="row actions">
          <button id="undo" disabled=${!record.can_undo} onClick=${() => session.undo()}>Undo</button>
          <button id="redo" disabled=${!record.can_redo} onClick=${() => session.redo()}>Redo</button>
          <button id="save" class="main" onClick=${() => session.save()}>Save</button>
          ${view.savesAll && html`<button id="save-all" onClick=${() => session.saveAll()}>Save all</button>`}
        </div>
        <div id="panel" key=${view.key}>
          <${view.Panel} view=${view} />
          <details>
            <summary>Keys</summary>
            <dl>${[...view.help, ...HELP].map(([keys, what]) => html`<dt><kbd>${keys}</kbd></dt><dd>${what}</dd>`)}</dl>
          </details>
        </div>
        <datalist id="names">${view.names.map(name => html`<option value=${name} />`)}</datalist>`}
      <p id="status" role="status" class=${status.isError ? "error" : ""}>${status.text ?? (session.isBusy ? "Working…" : "")}</p>
    </aside>`;
}

function onKey(event) {
  const { view, clock } = session;
  if (!view || event.altKey || event.target.matches("input:not([type=range], [type=checkbox]), select")) return;
  const stride = event.shiftKey ? 10 : 1;
  const moves = {
    arrowleft: () => clock.step(-stride),
    arrowright: () => clock.step(stride),
    "+": () => clock.zoom(2),
    "=": () => clock.zoom(2),
    "-": () => clock.zoom(1 / 2),
  };
  const acts = {
    " ": () => clock.play(),
    "[": () => clock.startHere(),
    "]": () => clock.endHere(),
    p: () => clock.loop(),
    z: () => clock.fit(),
    escape: () => clock.unchoose(),
    u: () => session.undo(),
    r: () => session.redo(),
    s: () => session.save(),
    ...view.keys,
  };
  const withControl = { z: event.shiftKey ? acts.r : acts.u, y: acts.r, s: acts.s };
  const key = event.key.toLowerCase();
  const action = (event.ctrlKey || event.metaKey ? withControl : { ...moves, ...acts })[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key in moves) action();
}

let last = 0;
requestAnimationFrame(function tick(now) {
  requestAnimationFrame(tick);
  session.clock?.advance(Math.min((now - last) / 1000, LONGEST_PAUSE));
  painters.forEach(paint => paint(now / 1000));
  last = now;
});
document.addEventListener("keydown", onKey);
document.addEventListener("click", ({ detail, target }) => detail && target.closest("button, summary")?.blur()); // or Space would press it
addEventListener("pagehide", () => session.view?.leave());
addEventListener("resize", redraw);
session.begin();
