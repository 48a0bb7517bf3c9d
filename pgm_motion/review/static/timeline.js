// The timeline of both reviews. A lane has a `title`, a `height`, and a `draw` function, which gets a `Track`.
import { askJson } from "./api.js";
import { clamp } from "./clock.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "./lib/preact.min.js";
import { penFor, useEachPicture } from "./parts.js";
import { Track } from "./track.js";

const LEAST_DRAG = 4; // pixels
const CURVE_DELAY = 60; // milliseconds, so that zooming does not ask at every step

function Lane({ lane, clock }) {
  const row = useRef();
  const draw = () => void lane.draw(new Track(penFor(row.current.lastChild), clock));
  useLayoutEffect(draw);
  useEachPicture(() => lane.isLive && draw());
  useEffect(() => void (lane.isChosen && row.current.scrollIntoView({ block: "nearest" })), [lane.isChosen]);
  const Title = lane.choose ? "button" : "div";
  return html`
    <div class="lane" ref=${row} style=${{ height: `${lane.height}px` }}>
      <${Title} class="title" title=${lane.title} aria-current=${lane.isChosen || undefined} onClick=${lane.choose}>
        <span style=${{ color: lane.colour }}>${lane.title}</span><small>${lane.note}</small>
      <//>
      <canvas />
    </div>`;
}

// The traces of what is chosen, for the frames that are shown. The last ones stay until these have come.
function useCurves({ item, view, clock }, axis) {
  const [found, setFound] = useState({});
  const chosen = JSON.stringify(view.traced);
  useEffect(() => {
    let isWanted = true;
    const request = { chosen: view.traced, start: Math.floor(clock.shown.start), stop: Math.ceil(clock.shown.stop), width: axis.current.clientWidth };
    const timer = view.traced !== null && setTimeout(
      () => askJson(`${item.id}/curves`, request).then(curves => isWanted && setFound({ chosen, curves }), () => {}), CURVE_DELAY);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [chosen, clock.shown, view.state]);
  return found.chosen === chosen ? found.curves : [];
}

export function Timeline({ session }) {
  const { clock, view } = session;
  const axis = useRef();
  const playhead = useRef();
  const { pinned, scrolled } = view.lanes(useCurves(session, axis));
  useLayoutEffect(() => new Track(penFor(axis.current), clock).axis(view.countsFrames));
  useEachPicture(() => (playhead.current.style.left = `${100 * clock.share(clock.frame + 0.5)}%`));

  const timeAt = ({ clientX }) => {
    const { left, width } = axis.current.getBoundingClientRect();
    return clock.shown.start + clamp((clientX - left) / width, 0, 0.9999) * clock.length;
  };
  // Along the axis a drag moves the playhead. On a lane it chooses a range too.
  const onPointerDown = down => {
    if (down.target.tagName !== "CANVAS" || down.button) return;
    const first = Math.floor(timeAt(down));
    let isDragging = false;
    clock.seek(first);
    down.target.setPointerCapture(down.pointerId);
    down.target.onpointermove = move => {
      isDragging ||= Math.abs(move.clientX - down.clientX) >= LEAST_DRAG;
      if (!isDragging) return;
      clock.step(Math.floor(timeAt(move)) - clock.frame);
      if (down.target !== axis.current) clock.choose(first, clock.frame);
    };
    down.target.onlostpointercapture = () => (down.target.onpointermove = null);
  };
  const onWheel = event => {
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (sideways) clock.show(clock.shown.start + (sideways * clock.length) / axis.current.clientWidth, clock.length);
    else if (event.ctrlKey || event.target === axis.current) clock.zoom(Math.exp(-clamp(event.deltaY, -50, 50) / 120), timeAt(event));
    else return;
    event.preventDefault();
  };
  const across = ({ start, stop }) => ({ left: `${100 * clock.share(start)}%`, width: `${(100 * (stop - start)) / clock.length}%` });
  const pan = ({ target }) => clock.show(+target.value, clock.length);
  const lanes = all => all.map((lane, place) => html`<${Lane} key=${place} lane=${lane} clock=${clock} />`);
  return html`
    <div id="timeline" onPointerDown=${onPointerDown} onWheel=${onWheel}>
      <div class="pinned">
        <div class="lane axis">
          <input class="title" type="range" aria-label="Pan" min=${clock.start} max=${clock.stop - clock.length} step="any"
            value=${clock.shown.start} disabled=${clock.length === clock.stop - clock.start} onInput=${pan} />
          <canvas id="axis" ref=${axis} />
        </div>
        ${lanes(pinned)}
      </div>
      <div class="scrolled">${lanes(scrolled)}</div>
      <div class="over"><div>
        ${clock.range && html`<div id="range" style=${across(clock.range)} />`}
        <div id="playhead" ref=${playhead} />
      </div></div>
    </div>`;
}
