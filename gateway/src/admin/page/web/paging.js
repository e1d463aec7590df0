// The pager and the sortable headings of a table. The gateway does the paging and the sorting.

import { part, setText } from "./dom.js";
import { number } from "./format.js";
import { changeView, view } from "./view.js";

/** @import {Page} from "./types.js" */

/**
 * Wires a table's pager and headings to fields of the view. Returns a function that shows a page.
 * @param {HTMLElement} panel
 * @param {{page: "page", sort: "sort", reverse: "reverse"}
 *   | {page: "route_page", sort: "route_sort", reverse: "route_reverse"}} fields
 * @returns {(page: Page<unknown>) => void}
 */
export function paging(panel, fields) {
  const [previous, next] = [part(".previous", panel), part(".next", panel)];
  const columns = [...panel.querySelectorAll("th")].filter((th) => th.dataset.sort);
  let lastPage = 0;

  // Steps count from the page that was asked for, so each press counts while an answer is on its way.
  const askedPage = () => Math.min(view[fields.page], lastPage);
  const markEnds = () => {
    // Not `disabled`, which would take the focus away.
    previous.setAttribute("aria-disabled", String(askedPage() === 0));
    next.setAttribute("aria-disabled", String(askedPage() === lastPage));
  };
  const step = (/** @type {number} */ by) => {
    changeView({ [fields.page]: Math.max(0, Math.min(askedPage() + by, lastPage)) });
    markEnds();
  };
  previous.addEventListener("click", () => step(-1));
  next.addEventListener("click", () => step(1));
  for (const column of columns) {
    column.addEventListener("click", () => {
      const reverse = column.dataset.sort === view[fields.sort] && !view[fields.reverse];
      changeView({ [fields.sort]: column.dataset.sort, [fields.reverse]: reverse, [fields.page]: 0 });
    });
  }

  return ({ matches, page, page_size: size, rows }) => {
    lastPage = Math.max(Math.ceil(matches / size) - 1, 0);
    markEnds();
    const range = `${number(page * size + 1)}–${number(page * size + rows.length)} of ${number(matches)}`;
    setText(part(".range", panel), matches ? range : "");
    for (const column of columns) {
      const isAscending = "ascends" in column.dataset !== view[fields.reverse];
      const direction = isAscending ? "ascending" : "descending";
      column.ariaSort = column.dataset.sort === view[fields.sort] ? direction : null;
    }
  };
}
