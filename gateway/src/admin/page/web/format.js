// Numbers and times, for people.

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
