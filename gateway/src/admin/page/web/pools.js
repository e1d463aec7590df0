// The cards of the pools.

import { copyOf, find, liveList, part, setText } from "./dom.js";
import { number, sentence } from "./format.js";
import { bindSearch, linkToPool, view } from "./view.js";

/**
 * @import {Tone} from "./dom.js"
 * @import {Health, Pools, Route, Summary} from "./types.js"
 * @typedef {Summary & {isRolledBack: boolean}} Card
 */

/** @type {Record<Health, Tone>} */
export const HEALTH_TONES = { healthy: "good", degraded: "warn", panic: "bad", failing: "bad", down: "bad" };

const showCards = liveList(part("#pool-cards"), (/** @type {Card} */ pool) => pool.name, card);
bindSearch(find("#pool-search", HTMLInputElement), "pool_search");

function card() {
  const element = copyOf("#pool-card");
  /** @param {Card} pool */
  const update = ({ name, algorithm, health, trouble, warnings, backends, states, qps, isRolledBack }) => {
    element.title = trouble ? `${name}: ${trouble}` : name;
    element.setAttribute("href", linkToPool(name));
    element.setAttribute("aria-current", String(name === view.pool));
    setText(part(".name", element), name);
    // A pool that was rolled back is healthy only because it gets no requests.
    if (isRolledBack && health === "healthy") setText(part(".badge", element), "rolled back", "bad");
    else setText(part(".badge", element), health, HEALTH_TONES[health]);
    const up = `${number(states.up)} of ${number(backends)} up`;
    setText(part(".figures-line", element), `${algorithm} · ${up} · ${number(qps)}/s`);
    const cause = health !== "healthy" && (trouble ?? warnings[0]);
    setText(part(".cause", element), cause ? sentence(cause) : "");
  };
  return { element, update };
}

/**
 * @param {Pools} pools
 * @param {Route[]} rollbacks The routes that have one.
 */
export function showPools({ total, matches, cards }, rollbacks) {
  part("#pools").hidden = total === 0 || (total === 1 && cards[0]?.name === view.pool);
  part("#pool-finder").hidden = cards.length === total && view.pool_search === "";
  const which = cards.length < matches ? `The worst ${cards.length}` : number(matches);
  const among = cards.length < matches ? matches : total;
  setText(part("#pool-count"), `${which} of ${number(among)} pools`);
  const rolledBack = rollbacks.flatMap((route) => route.split?.pools ?? []).filter((pool) => pool.rolled_back);
  showCards(cards.map((pool) => ({ ...pool, isRolledBack: rolledBack.some(({ name }) => name === pool.name) })));
}
