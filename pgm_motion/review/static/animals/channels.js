import { html, useRef } from "../lib/preact.min.js";
import { penFor, useEachPicture } from "../parts.js";

const AROUND = 2; // seconds on each side of the playhead
const MOST_AROUND = 400; // frames
const DEVIATIONS = 4; // in the height of a channel

// One above another. Each moment has each channel's place, of which the first coordinate is its value; or is missing.
export function drawChannels({ pen, width, height }, moments, colour, channels = moments[0].length) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: 1 });
  for (let channel = 0; channel < channels; channel++) {
    pen.beginPath();
    moments.forEach((places, moment) => {
      if (!places[channel]) return;
      const y = (height * (channel + 0.5 - places[channel][0] / DEVIATIONS)) / channels;
      pen[moments[moment - 1]?.[channel] ? "lineTo" : "moveTo"]((width * moment) / (moments.length - 1), y);
    });
    pen.stroke();
  }
}

export function Channels({ view }) {
  const canvas = useRef();
  const { parts } = view.session.about.figure;
  useEachPicture(() => {
    const { frame, fps, start } = view.clock;
    const around = Math.min(Math.round(AROUND * fps), MOST_AROUND);
    const placesIn = own => {
      const places = [];
      (own >= start && view.session.points.in(own) || []).forEach(({ name, place }) => (places[name] = place));
      return places;
    };
    const { pen, width, height } = penFor(canvas.current);
    const moments = Array.from({ length: 2 * around + 1 }, (_, moment) => placesIn(frame - around + moment));
    drawChannels({ pen, width, height }, moments, "#ffb000", parts.length);
    Object.assign(pen, { fillStyle: "#dde2e9", font: "12px system-ui" });
    pen.fillRect(width / 2, 0, 1, height);
    parts.forEach((part, channel) => pen.fillText(part, 6, (height * channel) / parts.length + 14));
  });
  return html`<canvas id="picture" ref=${canvas} />`;
}
