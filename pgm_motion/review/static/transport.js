import { html, useRef } from "./lib/preact.min.js";
import { Field, useEachPicture } from "./parts.js";

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4];

export function Transport({ clock }) {
  const frame = useRef();
  const time = useRef();
  useEachPicture(() => {
    if (document.activeElement !== frame.current && frame.current.value !== `${clock.frame}`) frame.current.value = clock.frame;
    time.current.textContent = clock.text(clock.frame);
  });
  const goTo = ({ target }) => target.value && clock.step(Math.round(target.value) - clock.frame);
  const setSpeed = ({ target }) => {
    clock.set({ speed: +target.value });
    target.blur();
  };
  const { range } = clock;
  return html`
    <div id="transport">
      <button id="play" onClick=${() => clock.play()}>${clock.motion === "playing" ? "Pause" : "Play"}</button>
      <select aria-label="Speed" value=${clock.speed} onChange=${setSpeed}>
        ${SPEEDS.map(speed => html`<option value=${speed}>${speed}×</option>`)}
      </select>
      <label>Frame <input id="frame" type="number" ref=${frame} onChange=${goTo} onKeyDown=${({ key, target }) => key === "Enter" && target.blur()} /></label>
      <span id="time" ref=${time} />
      <span class="middle">
        ${range ? html`
          <${Field} type="number" aria-label="First frame of the range" value=${range.start} commit=${start => clock.choose(start, range.stop - 1)} />
          to
          <${Field} type="number" aria-label="Last frame of the range" value=${range.stop - 1} commit=${last => clock.choose(range.start, last)} />
          <button aria-pressed=${clock.motion === "looping"} onClick=${() => clock.loop()}>Loop</button>
          <button aria-label="No range" onClick=${() => clock.unchoose()}>×</button>`
        : html`<span class="note">Drag below for a range</span>`}
      </span>
      <button aria-label="Zoom out" onClick=${() => clock.zoom(1 / 2)}>−</button>
      <button aria-label="Zoom in" onClick=${() => clock.zoom(2)}>+</button>
      <button onClick=${() => clock.fit(null)}>All</button>
    </div>`;
}
