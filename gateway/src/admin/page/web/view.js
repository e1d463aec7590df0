// What the reader has asked to see. It is kept in the URL's fragment, so a link shows the same.

const MAX_SEARCH_CHARS = 200;
const ORDERS = ["worst", "address", "share", "qps", "cpu", "latency", "in_flight", "failures", "5xx", "weight"];
const ROUTE_ORDERS = ["worst", "name", "qps", "errors", "p99"];

/** @typedef {ReturnType<typeof parse>} View */

/** @param {string} fragment */
function parse(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const text = (/** @type {string} */ name) => (fields.get(name) ?? "").slice(0, MAX_SEARCH_CHARS);
  const page = (/** @type {string} */ name) => (/^\d{1,9}$/.test(text(name)) ? Number(text(name)) : 0);
  return {
    /** Empty for the overview. */
    pool: text("pool"),
    pool_search: text("pool_search"),
    search: text("search"),
    sort: ORDERS.find((order) => order === text("sort")) ?? "worst",
    reverse: text("reverse") === "true",
    page: page("page"),
    route_search: text("route_search"),
    route_sort: ROUTE_ORDERS.find((order) => order === text("route_sort")) ?? "worst",
    route_reverse: text("route_reverse") === "true",
    route_page: page("route_page"),
  };
}

export const view = parse(location.hash);

/** Sends "change" after the view has changed. */
export const viewEvents = new EventTarget();

/**
 * The view's fields, less those at their defaults: both the fragment and the gateway's query.
 * @param {Partial<View>} some
 */
export function fieldsOf(some) {
  const set = Object.entries(some).filter(([, value]) => value);
  const fields = new URLSearchParams(set.map(([name, value]) => [name, String(value)]));
  if (some.sort === "worst") fields.delete("sort");
  if (some.route_sort === "worst") fields.delete("route_sort");
  return fields;
}

/** @param {Partial<View>} change */
export function changeView(change) {
  Object.assign(view, change);
  history.replaceState(null, "", `#${fieldsOf(view)}`);
  viewEvents.dispatchEvent(new Event("change"));
}

/** @param {string} pool */
export function linkToPool(pool) {
  return `#${fieldsOf({ pool, pool_search: view.pool_search })}`;
}

/** @param {string} search Words that find the route. */
export function linkToRoute(search) {
  return `#${fieldsOf({ route_search: search })}`;
}

/**
 * Keeps a search box and a field of the view the same.
 * @param {HTMLInputElement} input
 * @param {"search" | "pool_search" | "route_search"} field
 * @param {Partial<View>} also What else a new search changes.
 */
export function bindSearch(input, field, also = {}) {
  input.value = view[field];
  input.addEventListener("input", () => changeView({ ...also, [field]: input.value }));
  viewEvents.addEventListener("change", () => {
    if (input.value !== view[field]) input.value = view[field];
  });
}

addEventListener("hashchange", () => changeView(parse(location.hash)));
