// Numbers and times, for people.

/** @import {SplitPool} from "./types.js" */

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/**
 * Whole from 100 up, and three digits below.
 * @param {number} value
 */
export function number(value) {
  return (value >= 100 ? WHOLE : THREE_DIGITS).format(value);
}

/** @param {number | null} seconds */
export function milliseconds(seconds) {
  return seconds === null ? UNKNOWN : `${number(seconds * 1000)} ms`;
}

/** @param {number | null} fraction */
export function percent(fraction) {
  return fraction === null ? UNKNOWN : `${WHOLE.format(fraction * 100)}%`;
}

/**
 * A percentage that still tells one backend in 100,000 from none.
 * @param {number | null} fraction
 */
export function share(fraction) {
  if (fraction === null) return UNKNOWN;
  const value = fraction * 100;
  return `${value === 0 || value >= 1 ? value.toFixed(1) : value.toPrecision(2)}%`;
}

/**
 * In the browser's time zone, with the date unless it is today's.
 * @param {number} moment In milliseconds since 1970.
 */
export function clock(moment) {
  const date = new Date(moment);
  const time = date.toTimeString().slice(0, 8);
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} ${time}`;
}

/**
 * A date in the browser's time zone.
 * @param {number} moment In milliseconds since 1970.
 */
export function day(moment) {
  return new Date(moment).toLocaleDateString("en", { dateStyle: "medium" });
}

/**
 * One share of a split, as a percentage of all its shares.
 * @param {number} own
 * @param {number[]} all
 */
export function portion(own, all) {
  const total = all.reduce((sum, one) => sum + one, 0);
  return `${THREE_DIGITS.format(total && (100 * own) / total)}%`;
}

/**
 * A whole split, as in "canary 5%, stable 95%".
 * @param {SplitPool[]} pools
 * @param {"share" | "listed_share"} which
 */
export function portions(pools, which) {
  const all = pools.map((pool) => pool[which]);
  return pools.map((pool) => `${pool.name} ${portion(pool[which], all)}`).join(", ");
}

/**
 * Ends one of the gateway's phrases with a full stop. Its first word may be a name, so only a few
 * known words get a capital.
 * @param {string} phrase
 */
export function sentence(phrase) {
  const opened = phrase.replace(/^(in the last|backend|every|fewer) /, (word) => word.charAt(0).toUpperCase() + word.slice(1));
  return opened.endsWith(".") ? opened : `${opened}.`;
}

/**
 * Reads what the reader typed. Null unless it is a whole number from 0 to `max`.
 * @param {string} typed
 * @param {number} max
 */
export function wholeNumber(typed, max) {
  return /^\s*\d+\s*$/.test(typed) && Number(typed) <= max ? Number(typed) : null;
}

/** @param {unknown} error */
export function cause(error) {
  return error instanceof Error ? error.message : String(error);
}
