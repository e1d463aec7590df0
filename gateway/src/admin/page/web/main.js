// Polls the gateway, and hands each answer to the parts of the page.

import { showChanges } from "./changes.js";
import { showCharts } from "./chart.js";
import { Charted } from "./charted.js";
import { showControls } from "./controls.js";
import { changeEvents, refreshDialog } from "./dialog.js";
import { part, setText, textList } from "./dom.js";
import { cause } from "./format.js";
import { fetchData, Refusal } from "./gateway.js";
import { PoolHistory } from "./history.js";
import { noteAnswer, noteFailure } from "./liveness.js";
import { showPools, showSummary } from "./pools.js";
import { heldAddress, showTable, tableEvents } from "./table.js";
import { fieldsOf, setOpeningPool, view, viewEvents } from "./view.js";

/** @import {Data} from "./types.js" */

const POLL_EVERY_MS = 1000;
const MAX_KEPT_POOLS = 20;

const showNotices = textList(part("#notices"), "p", "notice");
/** @type {Map<string, {history: PoolHistory, charted: Charted}>} By pool, the latest seen last. */
const allTrends = new Map();
let trends = trendsOf("");
/** @type {{data: Data, time: number} | null} */
let latest = null;
let firstEdition = "";
/** Counts the reasons to ask again at once. An answer from before one of them is dropped. */
let prompts = 0;
let wake = () => {};

/** @param {string} pool */
function trendsOf(pool) {
  const found = allTrends.get(pool) ?? { history: new PoolHistory(), charted: new Charted() };
  allTrends.delete(pool);
  allTrends.set(pool, found);
  for (const old of [...allTrends.keys()].slice(0, -MAX_KEPT_POOLS)) allTrends.delete(old);
  return found;
}

/** @param {Data} data */
function accept(data) {
  latest = { data, time: Date.now() };
  firstEdition ||= data.edition;
  if (!data.pool) return;
  // The worst pool is chosen once; the page does not jump when another becomes worse.
  if (!view.pool) setOpeningPool(data.pool.summary.name);
  trends = trendsOf(view.pool);
  trends.history.record(data.pool, latest.time);
  trends.charted.follow(data.pool);
}

function render() {
  if (!latest) return;
  const { data, time } = latest;
  part("#main").hidden = false;
  part("#pool").hidden = !data.pool;
  showPools(data.overview);
  showNotices(noticesOf(data));
  if (data.pool) showControls(data.pool, data.algorithms);
  refreshDialog(data.permission);
  if (!data.pool) return;
  const swaps = data.changes.filter((line) => line.change === "algorithm");
  const markers = swaps.map((line) => ({
    time: time - line.last_ms_ago,
    label: line.examples[0]?.detail ?? "",
  }));
  showSummary(data.pool);
  showChanges(data.changes, data.now);
  showTable(data.pool, trends.charted);
  showCharts(trends.history.samples, trends.charted, markers);
}

/** @param {Data} data */
function noticesOf(data) {
  const { edition, readiness, permission, pool, is_state_file_failing: isUnsaved } = data;
  const notices = [
    edition !== firstEdition && "The gateway has been upgraded. Reload this page.",
    readiness === "starting" && "The gateway is waiting for first discovery and health checks.",
    readiness === "draining" && "The gateway is draining, and will then exit.",
    isUnsaved && "The state file is failing, so overrides will not survive a restart.",
    ...data.certificate_warnings,
    ...data.key_warnings,
    permission.kind === "refused" && `Read-only: ${permission.why}.`,
    !pool && (view.pool ? `There is no pool “${view.pool}”.` : "The gateway has no pools."),
    ...(pool?.summary.warnings ?? []),
  ];
  return notices.filter((notice) => notice !== false);
}

async function poll() {
  const [question, asked] = [fieldsOf(view), prompts];
  // By now the reader may have turned to another pool, which has lines of its own.
  const { charted } = allTrends.get(view.pool) ?? trends;
  question.set("watch", [...charted.addresses, heldAddress() ?? []].flat().join("\n"));
  let data;
  try {
    data = await fetchData(question);
  } catch (error) {
    const isRefusal = error instanceof Refusal;
    return noteFailure(isRefusal ? `refused (${cause(error)})` : "the gateway is not answering");
  }
  if (asked !== prompts) return;
  try {
    accept(data);
    render();
    noteAnswer(data.pool ? `${data.pool.summary.name} ${data.pool.summary.health}` : "No pool");
  } catch (error) {
    noteFailure(`the answer cannot be shown (${cause(error)}); reload this page`);
  }
}

function pollSoon() {
  prompts += 1;
  wake();
}

setText(part("#host"), location.host);
viewEvents.addEventListener("change", () => {
  trends.charted.startOver();
  pollSoon();
});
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
