// The top of the page: rollbacks, and whatever else is wrong with the gateway or the pool on show.

import { copyOf, liveList, part, setText, textList } from "./dom.js";
import { clock, number, sentence } from "./format.js";
import { HEALTH_TONES } from "./pools.js";
import { linkToPool, linkToRoute, view } from "./view.js";

/**
 * @import {Tone} from "./dom.js"
 * @import {Data, Route, Summary} from "./types.js"
 * @typedef {{title: string, text: string, tone: Tone, link: string, linkText: string}} Alert
 */

const showAlerts = liveList(part("#alerts"), (/** @type {Alert} */ it) => it.title, alertBox);
const showTexts = textList(part("#notices"), "p", "notice");
let firstEdition = "";

/** @param {Data} data */
export function showNotices({ edition, warnings, permission, rollbacks, pools, pool, overview }) {
  firstEdition ||= edition;
  showAlerts([...rollbacks.routes.flatMap(rollbackAlerts), ...(overview ? poolAlerts(pools.worst) : [])]);
  const moreRollbacks = rollbacks.total - rollbacks.routes.length;
  const notices = [
    moreRollbacks > 0 && `In all, ${number(rollbacks.total)} routes have a rollback. The overview lists them first.`,
    edition !== firstEdition && "The gateway has been upgraded. Reload this page.",
    ...warnings,
    permission.kind === "refused" && `Read-only: ${permission.why}.`,
    !pool && !overview && `There is no pool “${view.pool}”.`,
    ...(pool?.summary.warnings ?? []),
  ];
  showTexts(notices.filter((notice) => notice !== false));
}

/**
 * @param {Route} route
 * @returns {Alert[]}
 */
function rollbackAlerts({ name, matches, split }) {
  const route = name ?? matches[0] ?? "";
  return (split?.pools ?? []).flatMap(({ name: pool, rolled_back: rollback }) => {
    if (!rollback) return [];
    const until = `Its share goes to ${split?.rollback_to} until you move or reset the split.`;
    return {
      title: `Route ${route}: ${pool} was rolled back at ${clock(Date.parse(rollback.at))}`,
      text: `${rollback.reason}. ${until}`,
      tone: "bad",
      link: linkToRoute(route),
      linkText: "Show the split",
    };
  });
}

/**
 * @param {Summary | null} worst
 * @returns {Alert[]}
 */
function poolAlerts(worst) {
  if (!worst || worst.health === "healthy") return [];
  const { name, health, trouble, warnings, states, backends } = worst;
  const text = trouble ?? warnings[0] ?? `${number(states.up)} of ${number(backends)} backends are up`;
  const title = `Pool ${name} is ${health === "panic" ? "in panic" : health}`;
  const link = linkToPool(name);
  return [{ title, text: sentence(text), tone: HEALTH_TONES[health], link, linkText: "Show its backends" }];
}

function alertBox() {
  const element = copyOf("#alert");
  /** @param {Alert} alert */
  const update = ({ title, text, tone, link, linkText }) => {
    element.dataset.tone = tone;
    setText(part("strong", element), title);
    setText(part("p", element), text);
    setText(part("a", element), linkText);
    part("a", element).setAttribute("href", link);
  };
  return { element, update };
}
