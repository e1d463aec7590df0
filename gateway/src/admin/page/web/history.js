// The last minutes of one pool, as this page saw them. The gateway keeps no history.

/** @import {Detail, Row, Spread} from "./types.js" */

/**
 * @typedef {object} Sample
 * @property {number} time By the browser's clock, in milliseconds since 1970.
 * @property {Spread | null} qps
 * @property {Spread | null} cpu
 * @property {Spread | null} latency
 * @property {Map<string, Pick<Row, "qps" | "cpu" | "latency">>} backends Those listed or charted.
 */

const KEPT_MS = 300_000;
/** Typing a search polls faster than figures change. */
const MIN_STEP_MS = 500;

export class PoolHistory {
  /** @type {Sample[]} Oldest first. */
  samples = [];

  /**
   * @param {Detail} pool
   * @param {number} time
   */
  record({ qps, cpu, latency, rows, watched }, time) {
    const backends = new Map(
      [...rows, ...watched].map((row) => [row.address, { qps: row.qps, cpu: row.cpu, latency: row.latency }]),
    );
    this.samples = this.samples.filter((old) => old.time > time - KEPT_MS && old.time <= time);
    const last = this.samples.at(-1);
    if (last && time - last.time < MIN_STEP_MS) {
      backends.forEach((figures, address) => last.backends.set(address, figures));
    } else {
      this.samples.push({ time, qps, cpu, latency, backends });
    }
  }

  /** Whether any backend has reported its CPU in the time that is kept. */
  hasCpu() {
    const hasReport = (/** @type {Sample} */ { cpu, backends }) =>
      cpu !== null || [...backends.values()].some((backend) => backend.cpu !== null);
    return this.samples.some(hasReport);
  }
}
