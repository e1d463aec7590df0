// One pool's page: its heading and figures, its charts, its changes and its backends.

import { changeList } from "./changes.js";
import { showCharts } from "./chart.js";
import { Charted } from "./charted.js";
import { showControls } from "./controls.js";
import { part, setText } from "./dom.js";
import { milliseconds, number, percent, sentence, share } from "./format.js";
import { PoolHistory } from "./history.js";
import { HEALTH_TONES } from "./pools.js";
import { heldAddress, showTable } from "./table.js";
import { errorTone } from "./traffic.js";
import { view, viewEvents } from "./view.js";

/** @import {Data, Detail} from "./types.js" */

const MAX_KEPT_POOLS = 20;

const showChanges = changeList(part("#changes"));
/** @type {Map<string, {history: PoolHistory, charted: Charted}>} By pool, the latest seen last. */
const allTrends = new Map();

viewEvents.addEventListener("change", () => allTrends.get(view.pool)?.charted.startOver());

/** @param {string} pool */
function trendsOf(pool) {
  const found = allTrends.get(pool) ?? { history: new PoolHistory(), charted: new Charted() };
  allTrends.delete(pool);
  allTrends.set(pool, found);
  for (const old of [...allTrends.keys()].slice(0, -MAX_KEPT_POOLS)) allTrends.delete(old);
  return found;
}

/** The backends that the next answer must have, whether or not they are in the table. */
export function watchedAddresses() {
  return [...(allTrends.get(view.pool)?.charted.addresses ?? []), heldAddress() ?? []].flat();
}

/**
 * Adds an answer to the pool's charts.
 * @param {Detail} pool
 * @param {number} time
 */
export function recordPool(pool, time) {
  const { history, charted } = trendsOf(pool.summary.name);
  history.record(pool, time);
  charted.follow(pool);
}

/**
 * @param {Detail} pool
 * @param {Data} data
 * @param {number} time When the answer came.
 */
export function showPool(pool, { algorithms, changes, now }, time) {
  const { history, charted } = trendsOf(pool.summary.name);
  // Where no backend reports its CPU, latency takes that place in the figures, the charts and the table.
  part("#pool").classList.toggle("has-cpu", history.hasCpu());
  const swaps = changes.filter((line) => line.change === "algorithm");
  const markers = swaps.map((line) => ({
    time: time - line.last_ms_ago,
    label: line.examples[0]?.detail ?? "",
  }));
  showSummary(pool);
  showControls(pool, algorithms);
  showChanges(changes, now);
  showTable(pool, charted);
  showCharts(history.samples, charted, markers);
}

/** @param {Detail} pool */
function showSummary({ summary, cpu, latency }) {
  const { name, algorithm, health, trouble, backends, states, qps, error_share: errors, p99_seconds: p99 } = summary;
  setText(part("#pool-name"), name);
  setText(part("#pool-health"), health, HEALTH_TONES[health]);
  setText(part("#pool-algorithm"), algorithm);
  setText(part("#pool-trouble"), trouble ? sentence(trouble) : "", HEALTH_TONES[health]);
  setText(part("#figure-up"), `${number(states.up)} of ${number(backends)}`);
  setText(part("#figure-qps"), number(qps));
  // From 1% up, the sentence above gives this figure too, rounded up to a whole percent.
  const errorText = errors !== null && errorTone(errors) ? `${Math.ceil(100 * errors)}%` : share(errors);
  setText(part("#figure-errors"), errorText, errorTone(errors));
  setText(part("#figure-p99"), milliseconds(p99));
  setText(part("#figure-cpu"), cpu ? `${percent(cpu.min)} to ${percent(cpu.max)}` : percent(null));
  const latencies = latency && `${number(latency.min * 1000)} to ${milliseconds(latency.max)}`;
  setText(part("#figure-latency"), latencies ?? milliseconds(null));
}
