// Small parts of the page. Preact writes every value as text, so no name of a user's is ever read as HTML.
import { html, useLayoutEffect, useRef } from "./lib/preact.min.js";

export const percent = share => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
export const framesText = ({ start, stop }) => (stop - start > 1 ? `${start} to ${stop - 1}` : `${start}`);
export const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

export const painters = new Set();

// Call this before each picture that the screen shows, without drawing the page again.
export function useEachPicture(paint) {
  useLayoutEffect(() => {
    painters.add(paint);
    return () => painters.delete(paint);
  });
}

// A pen for a canvas at its size on the screen, in CSS pixels; and that size.
export function penFor(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { pen, width, height };
}

// An input that no update disturbs while it is being typed in. It commits on Enter or on leaving, and Escape reverts.
export function Field({ value, commit, ...properties }) {
  const input = useRef();
  useLayoutEffect(() => {
    if (document.activeElement !== input.current) input.current.value = value;
  }, [value]);
  const onKeyDown = ({ key, target }) => {
    if (key === "Escape") target.value = value;
    if (key === "Enter" || key === "Escape") target.blur();
  };
  const onChange = ({ target }) => {
    if (!target.value.trim()) target.value = value;
    else if (target.value !== `${value}`) commit(properties.type === "number" ? Math.round(target.value) : target.value);
  };
  return html`<input type="text" ref=${input} onKeyDown=${onKeyDown} onChange=${onChange} ...${properties} />`;
}

// An input that acts on Enter alone, so that half a name answers nothing. Its text stays if `submit` gives false.
export function Entry({ submit, ...properties }) {
  const onKeyDown = ({ key, target, isComposing }) => {
    if (isComposing || (key !== "Enter" && key !== "Escape")) return;
    if (key === "Enter" && target.value.trim() && submit(target.value.trim()) === false) return;
    target.value = "";
    target.blur();
  };
  return html`<input type="text" autocomplete="off" onKeyDown=${onKeyDown} ...${properties} />`;
}

export const Choice = ({ hotkey, note, children, ...properties }) => html`
  <button class="wide" ...${properties}>${hotkey && html`<kbd>${hotkey}</kbd>`}<span>${children}</span><small>${note}</small></button>`;
