// The list of recent changes.

import { copyOf, liveList, part, setText, textList } from "./dom.js";
import { clock, number } from "./format.js";

/**
 * @import {Tone} from "./dom.js"
 * @import {Change, ChangeLine} from "./types.js"
 * @typedef {{line: ChangeLine, now: number, place: number}} Entry
 */

/** @type {Record<Change, [string, Tone]>} */
const TITLES = {
  joined: ["Joined", "idle"],
  left: ["Left", "idle"],
  handover: ["Removed, but serving through a handover", "warn"],
  up: ["Back up", "good"],
  tried_again: ["Being tried again", "warn"],
  unhealthy: ["Unhealthy", "bad"],
  ejected: ["Ejected", "bad"],
  drained: ["Drained", "warn"],
  down: ["Marked down", "warn"],
  weight: ["Weight changed", "idle"],
  algorithm: ["Algorithm changed", "idle"],
  split: ["Split moved", "idle"],
  rolled_back: ["Rolled back", "bad"],
  panic_began: ["Panic: health is ignored", "bad"],
  panic_ended: ["Panic ended", "good"],
  source_failed: ["Discovery failed", "bad"],
  source_recovered: ["Discovery recovered", "good"],
  started: ["Gateway started", "idle"],
  reloaded: ["Reloaded", "idle"],
  reload_refused: ["Reload refused", "bad"],
};

function entry() {
  const element = copyOf("#change");
  const [time, showExamples] = [part("time", element), textList(part("ul", element), "li")];
  /** @param {Entry} shown */
  const update = ({ line, now }) => {
    const [title, tone] = TITLES[line.change];
    const count = line.count > 1 ? ` × ${number(line.count)}` : "";
    setText(part(".name", element), (line.pool === null ? "" : `${line.pool}: `) + title + count, tone);
    setText(time, clock(now - line.last_ms_ago));
    time.title = count && `The first was at ${clock(now - line.first_ms_ago)}`;
    const examples = line.examples.map(({ backend, detail }) =>
      [backend, detail].filter(Boolean).join(" · "),
    );
    showExamples([...examples.filter(Boolean), ...(line.has_more ? ["and others"] : [])]);
  };
  return { element, update };
}

/**
 * Returns a function that shows changes in `parent`, newest first. Its `now` is by the gateway's
 * clock, so that the times match the log.
 * @param {HTMLElement} parent
 * @returns {(lines: ChangeLine[], now: number) => void}
 */
export function changeList(parent) {
  const showEntries = liveList(parent, (/** @type {Entry} */ it) => `${it.place}`, entry);
  return (lines, now) => showEntries(lines.map((line, index) => ({ line, now, place: lines.length - index })));
}
