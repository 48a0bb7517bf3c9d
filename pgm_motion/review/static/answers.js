import { html, useState } from "./lib/preact.min.js";
import { Field, framesText } from "./parts.js";

const AT_ONCE = 50;

function Editor({ answer, edit }) {
  const { label, start, stop } = answer;
  const frames = start === undefined ? {} : { start, stop };
  return html`
    <div class="row editor">
      ${label !== undefined && html`<${Field} aria-label="Name in this answer" list="names" value=${label} commit=${label => edit({ ...frames, label })} />`}
      ${start !== undefined && html`
        <${Field} type="number" aria-label="First frame of this answer" value=${start} commit=${start => edit({ start, stop })} />
        <${Field} type="number" aria-label="Last frame of this answer" value=${stop - 1} commit=${last => edit({ start, stop: last + 1 })} />`}
    </div>`;
}

// The latest first. A click goes to an answer's frames, and opens it for editing.
export function Answers({ session }) {
  const [opened, setOpened] = useState(null);
  const [most, setMost] = useState(AT_ONCE);
  const { answers } = session.record;
  const open = answer => {
    setOpened(opened === answer.number ? null : answer.number);
    session.view.goTo(answer);
  };
  const line = answer => html`
    <li key=${answer.number}>
      <div class="answer">
        <button class="link" aria-expanded=${opened === answer.number} onClick=${() => open(answer)}>
          <span>${answer.text}</span>
          <small>${answer.start !== undefined ? framesText(answer) : answer.frame !== undefined && `at ${answer.frame}`}</small>
        </button>
        <button aria-label="Take back" title="Take back" onClick=${() => session.change("remove", { number: answer.number })}>×</button>
      </div>
      ${opened === answer.number && html`<${Editor} answer=${answer} edit=${given => session.change("edit", { number: answer.number, ...given })} />`}
    </li>`;
  return html`
    <section id="answers">
      <h2>Your answers <small>${answers.length}</small></h2>
      <ul>${answers.slice(-most).reverse().map(line)}</ul>
      ${answers.length > most && html`<button class="link" onClick=${() => setMost(Infinity)}>Show all</button>`}
    </section>`;
}
