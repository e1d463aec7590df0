// One route's split: its pools side by side, and its controls.

import { copyOf, liveList, part, setText } from "./dom.js";
import { clock, portion } from "./format.js";
import { offerMove, offerReset } from "./split_controls.js";
import { showTraffic } from "./traffic.js";
import { linkToPool } from "./view.js";

/**
 * @import {Split, SplitPool} from "./types.js"
 * @typedef {{pool: SplitPool, split: Split}} Entry
 */

/**
 * Returns a function that shows a split in `panel`. Only the split of a named route can be moved.
 * @param {HTMLElement} panel
 * @returns {(route: string | null, split: Split) => void}
 */
export function splitPanel(panel) {
  const showPools = liveList(part(".split-pools", panel), (/** @type {Entry} */ it) => it.pool.name, card);
  const [move, reset] = [part(".move", panel), part(".reset", panel)];
  return (route, split) => {
    showPools(split.pools.map((pool) => ({ pool, split })));
    const notes = [
      split.rollback_to !== null && `A pool that does clearly worse is rolled back to ${split.rollback_to}.`,
      route === null && "Give this route a name to move its split from here.",
    ];
    setText(part(".note", panel), notes.filter(Boolean).join(" "));

    const differs = split.is_overridden || split.pools.some((pool) => pool.rolled_back);
    if (!differs && document.activeElement === reset) move.focus();
    move.hidden = route === null;
    reset.hidden = route === null || !differs;
    if (route === null) return;
    move.ariaLabel = `Move split ${route}`;
    move.onclick = () => offerMove(route, split);
    reset.ariaLabel = `Reset split ${route}`;
    reset.onclick = () => offerReset(route, split);
  };
}

function card() {
  const element = copyOf("#split-pool");
  /** @param {Entry} entry */
  const update = ({ pool, split }) => {
    const { name, traffic, rolled_back: rollback } = pool;
    const inForce = portion(pool.share, split.pools.map((one) => one.share));
    const listed = portion(pool.listed_share, split.pools.map((one) => one.listed_share));
    element.dataset.tone = rollback ? "bad" : "";
    setText(part(".name", element), name);
    part(".name", element).setAttribute("href", linkToPool(name));
    setText(part(".portion", element), inForce);
    setText(part(".listed", element), listed === inForce ? "" : `file: ${listed}`);
    part(".fill", element).style.width = inForce;
    showTraffic(element, traffic);
    const cause = rollback && `Rolled back at ${clock(Date.parse(rollback.at))}: ${rollback.reason}`;
    setText(part(".cause", element), cause ?? (pool.is_usable ? "" : "No backend is usable."));
  };
  return { element, update };
}
