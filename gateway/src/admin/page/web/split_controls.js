// Moves and resets a route's split.

import { offer } from "./dialog.js";
import { portion, portions, wholeNumber } from "./format.js";
import { overrideSplit } from "./gateway.js";

/** @import {Route, Split} from "./types.js" */

const MAX_SHARE = 1_000_000;

/** @type {Route[]} The routes on the page, as last heard. */
let shown = [];

/**
 * Lets an open dialog see a rollback that comes after it was opened.
 * @param {Route[]} routes
 */
export function followSplits(routes) {
  shown = routes;
}

/**
 * @param {string} route
 * @param {Split} split
 */
export function offerMove(route, split) {
  const before = split.pools.map((pool) => pool.share);
  offer({
    subject: route,
    title: `Move the split of ${route}?`,
    effect: "This gateway keeps these shares until you reset them, or the file's shares change.",
    verb: "Move",
    fields: split.pools.map(({ name, share }) => ({ label: name, value: share })),
    notes(typed) {
      const after = sharesOf(typed);
      const note = (/** @type {number} */ share, /** @type {number} */ index) =>
        `${portion(share, before)} → ${after ? portion(after[index] ?? 0, after) : "?"}`;
      return before.map(note);
    },
    warning: () => rollbackWarning(route, split),
    fault: (typed) => (sharesOf(typed) ? "" : `Type whole numbers from 0 to ${MAX_SHARE}, not all 0.`),
    send(typed) {
      const shares = split.pools.map(({ name }, index) => [name, Number(typed[index])]);
      return send(route, Object.fromEntries(shares));
    },
  });
}

/**
 * @param {string} route
 * @param {Split} split
 */
export function offerReset(route, split) {
  offer({
    subject: route,
    title: `Reset the split of ${route}?`,
    effect: `It goes back to the file's shares: ${portions(split.pools, "listed_share")}.`,
    verb: "Reset",
    fields: [],
    warning: () => rollbackWarning(route, split),
    fault: () => "",
    send: () => send(route, null),
  });
}

/**
 * Null unless the typed shares make a split.
 * @param {string[]} typed
 */
function sharesOf(typed) {
  const shares = typed.flatMap((text) => wholeNumber(text, MAX_SHARE) ?? []);
  return shares.length === typed.length && shares.some((share) => share > 0) ? shares : null;
}

/**
 * @param {string} route
 * @param {Split} offered The split as it was when the dialog opened.
 */
function rollbackWarning(route, offered) {
  const { pools } = shown.find(({ name }) => name === route)?.split ?? offered;
  const warnings = pools.flatMap(({ name, rolled_back: rollback }) =>
    rollback ? [`This ends the rollback of ${name}. It was rolled back because ${rollback.reason}.`] : [],
  );
  return warnings.join(" ");
}

/**
 * @param {string} route
 * @param {Record<string, number> | null} shares
 */
async function send(route, shares) {
  const { split, warning } = await overrideSplit(route, shares);
  return `${portions(split?.pools ?? [], "share")}. ${warning ?? ""}`;
}
