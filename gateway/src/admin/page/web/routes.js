// The table of routes. A route with a split has its pools side by side under it.

import { copyOf, find, liveList, part, setText } from "./dom.js";
import { number, share } from "./format.js";
import { paging } from "./paging.js";
import { splitPanel } from "./split.js";
import { errorTone, showTraffic } from "./traffic.js";
import { bindSearch, linkToPool } from "./view.js";

/**
 * @import {Tone} from "./dom.js"
 * @import {Page, RouteRow, Split, Traffic} from "./types.js"
 */

const keyOf = (/** @type {RouteRow} */ route) => route.name ?? `#${route.place}`;
const showRows = liveList(part("#route-rows"), keyOf, routeRow);
const showPage = paging(part("#routes"), { page: "route_page", sort: "route_sort", reverse: "route_reverse" });
bindSearch(find("#route-search", HTMLInputElement), "route_search", { route_page: 0 });

/** @param {Page<RouteRow>} routes */
export function showRoutes(routes) {
  showPage(routes);
  showRows(routes.rows);
  setText(part("#no-routes"), routes.matches ? "" : "No route matches.");
}

function routeRow() {
  const element = copyOf("#route");
  const cell = (/** @type {string} */ selector) => part(selector, element);
  const showSplit = splitPanel(cell(".split"));

  /** @param {RouteRow} route */
  const update = ({ name, matches, more_matches: more, action, pool, traffic, split }) => {
    const matched = matches.join(" · ") + (more ? ` · and ${number(more)} more` : "");
    setText(cell(".name"), name ?? matched);
    setText(cell(".matches"), name === null ? "" : matched);
    setText(cell(".action a"), action);
    if (pool === null) cell(".action a").removeAttribute("href");
    else cell(".action a").setAttribute("href", linkToPool(pool));
    setText(cell(".badge"), ...badge(split, traffic));
    showTraffic(cell("tr"), traffic);
    cell(".split").hidden = !split;
    if (split) showSplit(name, split);
  };
  return { element, update };
}

/**
 * A route that has nothing to remark on has no badge.
 * @param {Split | null} split
 * @param {Traffic} traffic
 * @returns {[string, Tone]}
 */
function badge(split, traffic) {
  if (split?.pools.some((pool) => pool.rolled_back)) return ["rolled back", "bad"];
  const tone = errorTone((traffic.error_share ?? 0) + traffic.abandoned_share);
  const isMostlyAbandoned = traffic.abandoned_share > (traffic.error_share ?? 0);
  const trouble = isMostlyAbandoned ? `${share(traffic.abandoned_share)} abandoned` : tone === "bad" ? "failing" : "degraded";
  const words = [tone && trouble, split?.is_overridden && "override"];
  return [words.filter(Boolean).join(", "), tone ?? "warn"];
}
