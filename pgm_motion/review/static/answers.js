import { html, useState } from "./lib/preact.min.js";
import { framesText } from "./parts.js";

const AT_ONCE = 50;

// Its fields apply together, so that a range can be moved past its own end.
function Editor({ answer, edit }) {
  const { label, start, stop } = answer;
  const onSubmit = event => {
    event.preventDefault();
    const { label, start, last } = Object.fromEntries(new FormData(event.target));
    edit({ label, ...(start && { start: +start, stop: +last + 1 }) });
    document.activeElement.blur();
  };
  return (label !== undefined || start !== undefined) && html`
    <form class="row editor" onSubmit=${onSubmit}>
      ${label !== undefined && html`<input type="text" name="label" aria-label="Name in this answer" list="names" defaultValue=${label} required />`}
      ${start !== undefined && html`
        <input type="number" name="start" aria-label="First frame of this answer" defaultValue=${start} required />
        <input type="number" name="last" aria-label="Last frame of this answer" defaultValue=${stop - 1} required />`}
      <button>Apply</button>
    </form>`;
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
      ${opened === answer.number && html`<${Editor} key=${JSON.stringify(answer)} answer=${answer} edit=${given => session.change("edit", { number: answer.number, ...given })} />`}
    </li>`;
  return html`
    <section id="answers">
      <h2>Your answers <small>${answers.length}</small></h2>
      <ul>${answers.slice(-most).reverse().map(line)}</ul>
      ${answers.length > most && html`<button class="link" onClick=${() => setMost(Infinity)}>Show all</button>`}
    </section>`;
}
