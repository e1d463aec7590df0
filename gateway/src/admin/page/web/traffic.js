// The rate, the errors and the p99 of a route, or of one pool of its split.

import { part, setText } from "./dom.js";
import { milliseconds, number, share } from "./format.js";

/** @import {Traffic} from "./types.js" */

/** The shares of errors at which a pool is called failing and degraded. */
const FAILING_SHARE = 0.05;
const DEGRADED_SHARE = 0.01;

/** @param {number | null} errorShare */
export function errorTone(errorShare) {
  if (errorShare === null || errorShare < DEGRADED_SHARE) return undefined;
  return errorShare < FAILING_SHARE ? "warn" : "bad";
}

/**
 * @param {HTMLElement} within
 * @param {Traffic} traffic
 */
export function showTraffic(within, { qps, error_share: errors, p99_seconds: p99 }) {
  setText(part(".qps", within), number(qps));
  setText(part(".errors", within), share(errors), errorTone(errors));
  setText(part(".p99", within), milliseconds(p99));
}
