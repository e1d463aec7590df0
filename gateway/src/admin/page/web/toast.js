// A line at the foot of the screen that reports the outcome of a change.

import { part, setText } from "./dom.js";

const TOAST_MS = 8000;

let timer = 0;

/** @param {string} text */
export function toast(text) {
  setText(part("#toast"), text);
  clearTimeout(timer);
  timer = setTimeout(() => setText(part("#toast"), ""), TOAST_MS);
}
