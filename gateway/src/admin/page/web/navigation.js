// Takes the reader between the overview and the pools' pages.

import { find, part } from "./dom.js";
import { view } from "./view.js";

const main = part("#main");

// The next answer may be slow to come, so the page dims at once to show that a link was followed.
addEventListener("hashchange", () => (main.ariaBusy = "true"));

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  const search = find(view.pool ? "#search" : "#route-search", HTMLInputElement);
  search.select();
  search.focus();
});

/** Call it after an answer is shown. If the reader has followed a link, its target comes into view. */
export function showPlace() {
  part("#to-overview").hidden = !view.pool;
  if (!main.ariaBusy) return;
  main.ariaBusy = null;
  scrollTo(0, 0);
  if (view.pool) part("#pool .figures").scrollIntoView({ block: "nearest" });
  else if (view.route_search) part("#routes").scrollIntoView({ block: "nearest" });
  // The link may be hidden by now, and the keyboard would have to start from the top.
  if (!document.activeElement?.checkVisibility()) main.focus({ preventScroll: true });
}
