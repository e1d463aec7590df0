// The table of backends, with its search, sorting and pages. The gateway does all three.

import { offerChange } from "./controls.js";
import { choiceList, copyOf, find, liveList, part, setText } from "./dom.js";
import { milliseconds, number, percent, share } from "./format.js";
import { paging } from "./paging.js";
import { bindSearch, changeView, view, viewEvents } from "./view.js";

/**
 * @import {Charted} from "./charted.js"
 * @import {Tone} from "./dom.js"
 * @import {Detail, Row, State} from "./types.js"
 * @typedef {{row: Row, fullShare: number, charted: Charted}} Entry
 */

/** @type {Record<State, Tone>} */
const TONES = { up: "good", handover: "warn", unhealthy: "bad", ejected: "bad", drain: "idle", down: "idle" };

/** Sends "charted" after the reader has ticked or unticked a row. */
export const tableEvents = new EventTarget();

const showPage = paging(part("#backends"), { page: "page", sort: "sort", reverse: "reverse" });
const showRows = liveList(part("#rows"), (/** @type {Entry} */ it) => it.row.address, tableRow);
const showStates = choiceList(part("#states"), (state) => {
  changeView({ search: view.search === state ? "" : state, page: 0 });
});
/** @type {{address: string, index: number} | null} */
let held = null;

viewEvents.addEventListener("change", () => (held = null));

bindSearch(find("#search", HTMLInputElement), "search", { page: 0 });

/**
 * @param {Detail} pool
 * @param {Charted} charted
 */
export function showTable(pool, charted) {
  const { summary, rows, matches } = pool;
  const states = Object.entries(summary.states).filter(([state, n]) => n || state === view.search);
  showStates(
    states.map(([value, count]) => {
      return { value, label: `${number(count)} ${value}`, isChosen: value === view.search };
    }),
  );

  showPage(pool);
  const why = summary.backends ? "No backend matches." : "This pool has no backends.";
  setText(part("#no-rows"), matches ? "" : why);

  const fullShare = 1.1 * Math.max(0, ...rows.flatMap((row) => [row.share ?? 0, row.intended_share]));
  showRows(withHeldRow(pool).map((row) => ({ row, fullShare, charted })));
}

/** The row that the reader has acted on. It stays in its place until they turn to something else. */
export function heldAddress() {
  return held?.address;
}

/** @param {Detail} pool */
function withHeldRow({ rows, watched }) {
  const row = [...rows, ...watched].find(({ address }) => address === held?.address);
  if (!held || !row) return rows;
  const others = rows.filter((other) => other !== row);
  return [...others.slice(0, held.index), row, ...others.slice(held.index)];
}

function tableRow() {
  const element = copyOf("#row");
  const cell = (/** @type {string} */ selector) => part(selector, element);
  const tick = find("input", HTMLInputElement, element);

  /** @param {Entry} entry */
  const update = ({ row, fullShare, charted }) => {
    const colour = charted.colourOf(row.address);
    element.style.setProperty("--line", colour);
    tick.checked = colour !== "";
    tick.setAttribute("aria-label", `Chart ${row.address}`);
    tick.onchange = () => {
      charted.toggle(row.address);
      tableEvents.dispatchEvent(new Event("charted"));
    };

    setText(cell(".address"), row.address);
    setText(cell(".badge"), ...badge(row));
    setText(cell(".reason"), row.reason);
    const along = (/** @type {number} */ value) => `${fullShare && (100 * value) / fullShare}%`;
    cell(".fill").style.width = along(row.share ?? 0);
    cell(".mark").style.left = along(row.intended_share);
    setText(cell(".share .text"), `${share(row.share)} / ${share(row.intended_share)}`);
    setText(cell(".qps"), number(row.qps));
    setText(cell(".cpu"), percent(row.cpu));
    setText(cell(".latency"), milliseconds(row.latency));
    setText(cell(".in-flight"), number(row.in_flight));
    setText(cell(".failures"), number(row.failures));
    setText(cell(".responses-5xx"), number(row.responses_5xx));
    setText(cell(".set"), number(row.weight));
    setText(cell(".note"), weightNote(row));

    setText(cell(".drain"), row.override?.drain ? "Undrain" : "Drain");
    if (row.override === null && document.activeElement === cell(".reset")) cell(".drain").focus();
    cell(".reset").hidden = row.override === null;
    for (const [selector, action] of /** @type {const} */ ([
      [".drain", row.override?.drain ? "undrain" : "drain"],
      [".reweigh", "weight"],
      [".reset", "reset"],
    ])) {
      const button = cell(selector);
      button.setAttribute("aria-label", `${button.textContent} ${row.address}`);
      button.onclick = () => {
        held = { address: row.address, index: [...part("#rows").children].indexOf(element) };
        offerChange(action, row.address);
      };
    }
  };
  return { element, update };
}

/**
 * @param {Row} row
 * @returns {[string, Tone]}
 */
function badge({ state, is_failing: isFailing, is_strained: isStrained }) {
  if (isFailing) return [`${state}, failing`, "bad"];
  return isStrained ? [`${state}, strained`, "warn"] : [state, TONES[state]];
}

/** @param {Row} row */
function weightNote({ weight, listed_weight: listed, effective_weight: effective, override }) {
  if (typeof override?.weight === "number") return `listed ${number(listed)}`;
  return effective > 0 && number(effective) !== number(weight) ? `acts as ${number(effective)}` : "";
}
