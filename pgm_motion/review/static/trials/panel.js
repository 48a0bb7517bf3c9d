import { html, useState } from "../lib/preact.min.js";
import { Choice, Entry, counted, framesText, percent } from "../parts.js";

export const CLUTTER = "(clutter)";
const OPTIONS = 3;
const MOST_GAPS = 100;

// Its buttons keep their places, however many names are likely.
function Question({ view }) {
  const { chosen, clock, state } = view;
  const options = chosen?.options ?? [];
  const likeliest = options.slice(0, 2).map(({ label }) => label).join(" or ");
  const heading = options.length ? `Is the black point ${likeliest}?` : chosen ? `The black point is ${view.marker?.title ?? "unnamed"}` : "Click a point to rename it";
  const option = (_, rank) => html`
    <${Choice} hotkey=${rank + 1} disabled=${!options[rank]} note=${options[rank] && percent(options[rank].chance)} onClick=${view.keys[rank + 1]}>
      ${options[rank]?.label}
    <//>`;
  return html`
    <h2 id="question">${heading}</h2>
    ${Array.from({ length: OPTIONS }, option)}
    <${Choice} hotkey="C" disabled=${!chosen} onClick=${view.keys.c}>No marker<//>
    <label class="row"><kbd>A</kbd><${Entry} id="another" list="names" placeholder="Another name, then Enter" disabled=${!chosen} submit=${name => view.answer(name)} /></label>
    <label class="row"><kbd>X</kbd><${Entry} id="swap" list="names" placeholder="Swap with…" disabled=${!chosen} submit=${name => view.answer(name, true)} /></label>
    <p class="note">${clock.range ? `For frames ${framesText(clock.range)} only.` : "For as long as it can be followed."}</p>
    <${Choice} hotkey="N" disabled=${!state.questions.length} note=${state.questions.length || ""} onClick=${view.keys.n}>
      ${state.questions.length ? "Next question" : "No questions are left"}
    <//>`;
}

function Changes({ view }) {
  const line = change => html`
    <li><button class="link" onClick=${() => view.goTo({ ...change, label: change.new })}>
      <span>${change.old} → ${change.new}</span><small>${framesText(change)}</small>
    </button></li>`;
  const points = view.changes.reduce((sum, change) => sum + change.points, 0);
  return points > 0 && html`
    <section id="changes">
      <h2>${counted(points, "point")} changed${view.isFromElsewhere && " since you last saw it"}</h2>
      <ul>${view.changes.map(line)}</ul>
    </section>`;
}

function Gaps({ view }) {
  const [seconds, setSeconds] = useState("0.5");
  const { marker, clock } = view;
  const { can_fill: canFill } = view.session.about;
  const line = gap => html`
    <li class="answer">
      <button class="link" onClick=${() => view.goTo(gap)}><span>${framesText(gap)}</span><small>${((gap.stop - gap.start) / clock.fps).toFixed(2)} s</small></button>
      <button disabled=${gap.isFilled || !canFill} onClick=${() => view.fill(gap)}>${gap.isFilled ? "Filled" : "Fill"}</button>
    </li>`;
  const shown = marker?.gaps.filter(({ start, stop }) => stop > clock.shown.start && start < clock.shown.stop) ?? [];
  const open = view.markers.reduce((sum, { gaps }) => sum + gaps.filter(gap => !gap.isFilled).length, 0);
  return html`
    <section id="gaps">
      <h2>${marker ? `${marker.title} has ${counted(marker.gaps.length, "gap")}` : "Gaps"} <small>${open} open in all</small></h2>
      <div class="row">
        <button disabled=${!canFill || !open} onClick=${() => view.fillAll(+seconds)}>Fill all${clock.range && " in range"} up to</button>
        <input type="number" aria-label="Longest gap to fill" min="0" step="0.1" value=${seconds} onInput=${({ target }) => setSeconds(target.value)} /> s
      </div>
      <ul>${shown.slice(0, MOST_GAPS).map(line)}</ul>
      ${Math.min(shown.length, MOST_GAPS) < marker?.gaps.length && html`<p class="note">The others are elsewhere on the timeline.</p>`}
    </section>`;
}

export const MarkerPanel = ({ view }) => html`
  <${Question} view=${view} />
  <${Changes} view=${view} />
  <${Gaps} view=${view} />
  <details><summary>What was found</summary>${view.state.summary.map(line => html`<p class="note">${line}</p>`)}</details>`;
