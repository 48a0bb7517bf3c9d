export const get = id => document.getElementById(id);

// Children are appended as text, so that no name of a user's is ever read as HTML.
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const percent = share => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
export const MARGIN = 90; // pixels for the names beside a timeline

// Draw a lane for each name. `colourAt(lane, share)` gives the colour at a share of the whole time, or nothing.
export function drawLanes(names, height, colourAt) {
  const canvas = get("timeline");
  Object.assign(canvas, { width: canvas.clientWidth, height: names.length * height });
  const pen = canvas.getContext("2d");
  pen.font = "11px system-ui";
  names.forEach((name, lane) => {
    pen.fillStyle = "#1f2933";
    pen.fillText(name, 8, (lane + 0.5) * height + 4, MARGIN - 12);
    for (let x = MARGIN; x < canvas.width; x++) {
      pen.fillStyle = colourAt(lane, (x - MARGIN) / (canvas.width - MARGIN)) || "#fff";
      pen.fillRect(x, lane * height + 1, 1, height - 2);
    }
  });
}
