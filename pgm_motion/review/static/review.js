import { MarkerView } from "./markers.js";
import { MovemeView } from "./movemes.js";
import { MARGIN, get, make, percent } from "./shared.js";

const page = { item: null, view: null, state: null, time: 0, playing: false, busy: 0, act, ask, seek };

async function ask(path, body) {
  const headers = { "X-Token": location.hash.slice(1), "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { headers, method: body ? "POST" : "GET", body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server has stopped. Your answers are kept; run the command again.");
  });
  if (response.status === 400) throw new Error((await response.json()).error);
  if (response.status === 403) throw new Error("Open the whole address that the command printed.");
  if (!response.ok) throw new Error("Something went wrong. The command's window says what.");
  return response;
}

// Work waits its turn, so that what is typed just before Save is saved.
let queue = Promise.resolve();
function working(work) {
  const report = (text, className = "") => Object.assign(get("status"), { textContent: text, className });
  document.body.classList.toggle("busy", ++page.busy);
  queue = queue.then(async () => {
    report("Working…");
    try {
      report(await work());
    } catch (error) {
      report(error.message, "error");
    }
    document.body.classList.toggle("busy", --page.busy);
  });
}

async function listItems() {
  const items = await (await ask("items")).json();
  const button = item => make("button", {
    className: "wide",
    ariaCurrent: item.id === page.item?.id ? "true" : null,
    onclick: () => working(() => open(item)),
  }, item.name, make("small", {}, percent(item.doubt)));
  get("items").replaceChildren(...items.map(button));
  return items;
}

async function open(item) {
  const places = new Float32Array(await (await ask(`${item.id}/arrays`)).arrayBuffer());
  const state = await (await ask(`${item.id}/state`, {})).json();
  page.view?.close();
  Object.assign(page, { item, state, time: 0, playing: false });
  page.view = new (item.kind === "markers" ? MarkerView : MovemeView)(page, places);
  get("seek").max = page.view.length - 1;
  await refresh();
  return `${item.name}: ${answersSoFar().length} answers so far.`;
}

// The rows of each, in the order given.
function answersSoFar() {
  const answers = new Map();
  page.state.answers.forEach((row, index) => {
    const number = row.answer ?? `row ${index}`;
    answers.set(number, [...(answers.get(number) ?? []), row]);
  });
  return [...answers.values()];
}

function listAnswers() {
  const line = rows => make("div", { className: "answer" }, make("span", {}, page.view.describe(rows)),
    make("button", { ariaLabel: "Take back", title: "Take back", onclick: () => act("undo", rows[0]) }, "×"));
  const lines = answersSoFar().map(line).reverse();
  get("answers").replaceChildren(...(lines.length ? [make("h2", {}, "Your answers"), ...lines] : []));
}

async function refresh(before) {
  get("redo").disabled = !page.state.undone;
  listAnswers();
  get("undo").disabled = !page.state.answers.length;
  const changes = page.view.update(before);
  await listItems();
  return changes;
}

function act(action, body = {}) {
  return working(async () => {
    const before = page.state;
    page.state = await (await ask(`${page.item.id}/${action}`, body)).json();
    const changes = await refresh(before);
    return action === "save" ? `Saved ${page.state.saved.join(" and ")}.` : changes;
  });
}

function seek(time) {
  page.time = Math.max(0, Math.min(time, page.view.length - 1));
  get("seek").value = page.time;
  get("play").textContent = page.playing ? "Pause" : "Play";
  get("now").textContent = page.view.show(Math.floor(page.time));
}

let last = 0;
requestAnimationFrame(function tick(now) {
  if (page.playing) seek((page.time + ((now - last) / 1000) * page.view.rate) % (page.view.length - 1));
  page.view?.animate(now / 1000);
  last = now;
  requestAnimationFrame(tick);
});

const play = () => { page.playing = !page.playing; seek(page.time); };
const undo = () => page.state.answers.length && act("undo", page.state.answers.at(-1));
const redo = () => page.state.undone && act("redo");
const save = () => act("save");
Object.entries({ play, undo, redo, save }).forEach(([id, action]) => (get(id).onclick = action));
get("seek").oninput = () => seek(+get("seek").value);
get("timeline").onclick = ({ offsetX, target }) => seek((page.view.length * (offsetX - MARGIN)) / (target.clientWidth - MARGIN));
document.onkeydown = event => {
  if (!page.view || event.ctrlKey || event.metaKey || event.target.matches("input[type=text], select")) return;
  const keys = { " ": play, u: undo, r: redo, s: save, arrowleft: () => seek(page.time - 1), arrowright: () => seek(page.time + 1) };
  const action = { ...keys, ...page.view.keys }[event.key.toLowerCase()];
  if (action) event.preventDefault();
  if (action && (action === save || !page.busy)) action();
};
working(async () => open((await listItems())[0]));
