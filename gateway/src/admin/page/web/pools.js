// The cards of the pools, and the heading and figures of the chosen one.

import { copyOf, find, liveList, part, setText } from "./dom.js";
import { milliseconds, number, percent, share } from "./format.js";
import { bindSearch, fieldsOf, view } from "./view.js";

/**
 * @import {Tone} from "./dom.js"
 * @import {Detail, Health, Overview, Summary} from "./types.js"
 */

/** @type {Record<Health, Tone>} */
const TONES = { healthy: "good", degraded: "warn", panic: "bad", failing: "bad", down: "bad" };

const showCards = liveList(part("#pool-cards"), (/** @type {Summary} */ pool) => pool.name, card);
bindSearch(find("#pool-search", HTMLInputElement), "pool_search");

function card() {
  const element = copyOf("#pool-card");
  /** @param {Summary} pool */
  const update = ({ name, algorithm, health, trouble, backends, states, qps }) => {
    element.title = trouble ? `${name}: ${trouble}` : name;
    element.setAttribute("href", `#${fieldsOf({ pool: name, pool_search: view.pool_search })}`);
    element.setAttribute("aria-current", String(name === view.pool));
    setText(part(".name", element), name);
    setText(part(".badge", element), health, TONES[health]);
    const up = `${number(states.up)} of ${number(backends)} up`;
    setText(part(".facts", element), `${algorithm} · ${up} · ${number(qps)}/s`);
  };
  return { element, update };
}

/** @param {Overview} overview */
export function showPools({ total, matches, pools }) {
  part("#pools").hidden = total === 1 && pools[0]?.name === view.pool;
  part("#pool-finder").hidden = pools.length === total && view.pool_search === "";
  const which = pools.length < matches ? `The worst ${pools.length}` : number(matches);
  const among = pools.length < matches ? matches : total;
  setText(part("#pool-count"), `${which} of ${number(among)} pools`);
  showCards(pools);
}

/** @param {Detail} pool */
export function showSummary({ summary, cpu }) {
  const { name, algorithm, health, trouble, backends, states, qps, error_share: errors, p99_seconds } = summary;
  setText(part("#pool-name"), name);
  setText(part("#pool-health"), health, TONES[health]);
  setText(part("#pool-algorithm"), algorithm);
  setText(part("#pool-trouble"), trouble ? `${trouble[0]?.toUpperCase()}${trouble.slice(1)}.` : "");
  setText(part("#figure-up"), `${number(states.up)} of ${number(backends)}`);
  setText(part("#figure-qps"), number(qps));
  // From 1% up, the sentence above gives this figure too, rounded up to a whole percent.
  const errorText = errors !== null && errors >= 0.01 ? `${Math.ceil(100 * errors)}%` : share(errors);
  setText(part("#figure-errors"), errorText, errors ? "bad" : undefined);
  setText(part("#figure-p99"), milliseconds(p99_seconds));
  setText(part("#figure-cpu"), cpu ? `${percent(cpu.min)} to ${percent(cpu.max)}` : percent(null));
}
