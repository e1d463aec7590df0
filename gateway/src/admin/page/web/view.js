// What the reader has asked to see. It is kept in the URL's fragment, so a link shows the same.

const MAX_SEARCH_CHARS = 200;
const ORDERS = ["worst", "address", "share", "qps", "cpu", "in_flight", "failures", "weight"];

/** @typedef {ReturnType<typeof parse>} View */

/** @param {string} fragment */
function parse(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const text = (/** @type {string} */ name) => (fields.get(name) ?? "").slice(0, MAX_SEARCH_CHARS);
  return {
    /** Empty for the worst. */
    pool: text("pool"),
    pool_search: text("pool_search"),
    search: text("search"),
    sort: ORDERS.find((order) => order === text("sort")) ?? "worst",
    reverse: text("reverse") === "true",
    page: /^\d{1,9}$/.test(text("page")) ? Number(text("page")) : 0,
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
  return fields;
}

/** @param {Partial<View>} change */
export function changeView(change) {
  Object.assign(view, change);
  history.replaceState(null, "", `#${fieldsOf(view)}`);
  viewEvents.dispatchEvent(new Event("change"));
}

/**
 * Puts the pool that the gateway chose in the URL, so that a copy of that shows the same.
 * @param {string} pool
 */
export function setOpeningPool(pool) {
  view.pool = pool;
  history.replaceState(null, "", `#${fieldsOf(view)}`);
}

/**
 * Keeps a search box and a field of the view the same.
 * @param {HTMLInputElement} input
 * @param {"search" | "pool_search"} field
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
