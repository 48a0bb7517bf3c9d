import { html } from "../lib/preact.min.js";
import { Choice, Entry } from "../parts.js";
import { colourOf } from "./colours.js";

const figure = value => (value === null ? "–" : value.toFixed(2));

function Scores({ scores, trouble }) {
  if (trouble) return html`<p class="error">Kept, but not taught: ${trouble}</p>`;
  if (!scores.length) return html`<p class="note">Teaching starts once two behaviours have a bout.</p>`;
  const row = score => html`
    <tr class=${score.needs_more_labels ? "short" : ""}>
      <th>${score.behaviour}</th><td>${score.bouts}</td><td>${figure(score.precision)}</td><td>${figure(score.recall)}</td>
    </tr>`;
  const short = scores.filter(score => score.needs_more_labels).map(score => score.behaviour);
  return html`
    <table id="scores">
      <caption>On held-out ${scores[0].held_out || "bouts"}</caption>
      <thead><tr><th /><th>bouts</th><th>precision</th><th>recall</th></tr></thead>
      <tbody>${scores.map(row)}</tbody>
    </table>
    ${short.length > 0 && html`<p class="note">Label more of ${short.join(", ")}.</p>`}`;
}

function heading({ clock, begun, labelsRange }) {
  if (begun) return `${begun.label} from ${clock.text(begun.start, 1)}; its key ends it`;
  if (labelsRange) return `What happens from ${clock.text(clock.range.start, 1)} to ${clock.text(clock.range.stop, 1)}?`;
  return "A key starts a bout, and ends it";
}

export function Scoring({ view }) {
  const { choices, state } = view;
  const individual = name => html`<button aria-pressed=${name === view.individual} onClick=${() => view.watch(name)}>${name}</button>`;
  const behaviour = (label, rank) => html`
    <${Choice} hotkey=${rank < 9 && rank + 1} aria-pressed=${view.begun?.label === label} onClick=${() => view.score(label)}
      style=${{ borderLeft: `8px solid ${colourOf(rank)}` }}>${label}<//>`;
  return html`
    ${choices.length > 1 && html`<div class="row wrapped" id="individuals">${choices.map(individual)}</div>`}
    <h2 id="question">${heading(view)}</h2>
    ${view.names.map(behaviour)}
    <div class="row"><${Entry} placeholder="A new behaviour, then Enter" submit=${label => view.add(label)} /></div>
    <${Choice} hotkey="N" disabled=${!state.questions.length} onClick=${view.keys.n}>Where it is least sure<//>
    <${Scores} ...${state} />
    <p class="note">In each lane, your bouts are on top. Below them are the probability and, shaded, the verdict.</p>`;
}
