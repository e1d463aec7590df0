// Polls the gateway, and hands each answer to the parts of the page.

import { changeList } from "./changes.js";
import { changeEvents, refreshDialog } from "./dialog.js";
import { part, setText } from "./dom.js";
import { cause } from "./format.js";
import { fetchData, Refusal } from "./gateway.js";
import { noteAnswer, noteFailure } from "./liveness.js";
import { showPlace } from "./navigation.js";
import { showNotices } from "./notices.js";
import { showOverview } from "./overview.js";
import { recordPool, showPool, watchedAddresses } from "./pool.js";
import { showPools } from "./pools.js";
import { followSplits } from "./split_controls.js";
import { tableEvents } from "./table.js";
import { fieldsOf, view, viewEvents } from "./view.js";

/** @import {Data} from "./types.js" */

const POLL_EVERY_MS = 1000;

const showAllChanges = changeList(part("#all-changes"));
/** @type {{data: Data, time: number} | null} */
let latest = null;
/** Counts the reasons to ask again at once. An answer from before one of them is dropped. */
let prompts = 0;
let wake = () => {};

function render() {
  if (!latest) return;
  const { data, time } = latest;
  part("#main").hidden = false;
  part("#main").classList.toggle("on-overview", data.overview !== null);
  part("#pool").hidden = !data.pool;
  showNotices(data);
  showPools(data.pools, data.rollbacks.routes);
  if (data.overview) {
    showOverview(data.overview, data.pools);
    showAllChanges(data.changes, data.now);
  }
  if (data.pool) showPool(data.pool, data, time);
  followSplits([...data.rollbacks.routes, ...(data.overview?.routes.rows ?? [])]);
  refreshDialog(data.permission);
}

/**
 * The worst news, for the tab's title.
 * @param {Data} data
 */
function headline({ rollbacks, pool, pools }) {
  if (rollbacks.total > 0) return "Rolled back";
  const summary = pool?.summary ?? (pools.healthy < pools.total ? pools.worst : null);
  return summary ? `${summary.name} ${summary.health}` : "Overview";
}

async function poll() {
  const [question, asked] = [fieldsOf(view), prompts];
  question.set("watch", watchedAddresses().join("\n"));
  let data;
  try {
    data = await fetchData(question);
  } catch (error) {
    const isRefusal = error instanceof Refusal;
    return noteFailure(isRefusal ? `refused (${cause(error)})` : "the gateway is not answering");
  }
  if (asked !== prompts) return;
  try {
    latest = { data, time: Date.now() };
    if (data.pool) recordPool(data.pool, latest.time);
    render();
    showPlace();
    noteAnswer(headline(data));
  } catch (error) {
    noteFailure(`the answer cannot be shown (${cause(error)}); reload this page`);
  }
}

function pollSoon() {
  prompts += 1;
  wake();
}

setText(part("#host"), location.host);
viewEvents.addEventListener("change", pollSoon);
changeEvents.addEventListener("change", pollSoon);
tableEvents.addEventListener("charted", render);
addEventListener("resize", render);
document.addEventListener("visibilitychange", () => wake());

// One question at a time, so a slow gateway is asked less often.
for (;;) {
  const pause = new Promise((resolve) => {
    wake = () => resolve(null);
    setTimeout(resolve, POLL_EVERY_MS);
  });
  await poll();
  await pause;
}
