// Says whether what the page shows is live, and greys all of it when it is not.

import { part, setText } from "./dom.js";
import { clock } from "./format.js";

/** A few missed polls. It catches a gateway that hangs, and a laptop that has slept. */
const MAX_SILENCE_MS = 4000;

const [badge, banner] = [part("#liveness"), part("#lost")];
let lastHeard = Date.now();
let failure = "";
/** The worst news, for the tab's title; null until the first answer. */
let headline = /** @type {string | null} */ (null);

/** @param {string} title */
export function noteAnswer(title) {
  [lastHeard, failure, headline] = [Date.now(), "", title];
  show();
}

/** @param {string} why */
export function noteFailure(why) {
  failure = why;
  show();
}

function show() {
  const isSilent = Math.abs(Date.now() - lastHeard) > MAX_SILENCE_MS;
  const why = failure || (isSilent ? "the gateway is not answering" : "");
  document.body.classList.toggle("stale", why !== "");
  banner.hidden = why === "";
  if (why) {
    const age = headline === null ? "" : ` What you see is from ${clock(lastHeard)}.`;
    setText(banner, `Not live: ${why}.${age} Still trying.`);
    setText(badge, "not live", "bad");
    document.title = "Not live · Evenkeel";
  } else if (headline !== null) {
    setText(badge, "live", "good");
    document.title = `${headline} · Evenkeel`;
  }
}

setInterval(show, 500);
document.addEventListener("visibilitychange", show);
