// Drains, weights and the demo's algorithm. Rows move under the pointer, so a change to a backend
// is first confirmed in a dialog that names it.

import { choiceList, find, part, setText } from "./dom.js";
import { cause, number } from "./format.js";
import { override, Refusal, swapAlgorithm } from "./gateway.js";
import { token } from "./token.js";

/**
 * @import {Data, Row, Summary} from "./types.js"
 * @typedef {keyof typeof ACTIONS} Action
 */

const TOAST_MS = 8000;

const ACTIONS = {
  drain: {
    verb: "Drain",
    effect: "It gets no new requests from this gateway. Those in flight finish.",
    change: () => ({ drain: true }),
  },
  undrain: {
    verb: "Undrain",
    effect: "It gets requests again, if it is healthy.",
    change: () => ({ drain: false }),
  },
  weight: {
    verb: "Reweight",
    effect: "On this gateway, the weight replaces the listed one until you reset it.",
    change: () => ({ weight: weight.valueAsNumber }),
  },
  reset: {
    verb: "Reset",
    effect: "It goes back to its listed weight, and is no longer drained.",
    change: () => null,
  },
};

/** Sends "change" after the gateway has made one. */
export const controlEvents = new EventTarget();

const dialog = find("#change-dialog", HTMLDialogElement);
const weight = find("#weight", HTMLInputElement);
const tokenInput = find("#change-token", HTMLInputElement);
const confirmation = part("#change-confirm");
const showAlgorithms = choiceList(part("#algorithms"), swap);

/** @type {{action: Action, pool: Summary, row: Row, isSent: boolean} | null} */
let offer = null;
let needsToken = false;
let toastTimer = 0;

part("#change-cancel").addEventListener("click", () => dialog.close());
part("#change-form").addEventListener("submit", (event) => {
  event.preventDefault();
  void send();
});
weight.addEventListener("input", warn);

/** @param {Data} data */
export function showControls({ permission, algorithms, pool }) {
  needsToken = permission.kind === "needs_token";
  document.body.classList.toggle("read-only", permission.kind === "refused");
  part("#pool-algorithm").hidden = algorithms.length > 0;
  const current = pool?.summary.algorithm;
  showAlgorithms(algorithms.map((value) => ({ value, label: value, isChosen: value === current })));
}

/**
 * @param {Action} action
 * @param {Summary} pool
 * @param {Row} row
 */
export function offerChange(action, pool, row) {
  const { verb, effect } = ACTIONS[action];
  offer = { action, pool, row, isSent: false };
  setText(part("#change-title"), `${verb} ${row.address} in ${pool.name}?`);
  setText(part("#change-effect"), effect);
  setText(part("#change-error"), "");
  setText(confirmation, verb);
  confirmation.removeAttribute("aria-disabled");
  weight.value = String(row.weight);
  showField(weight, action === "weight");
  askForToken(needsToken && !token.get());
  warn();
  dialog.showModal();
  if (action === "weight") weight.select();
}

function warn() {
  if (!offer) return;
  const { action, pool, row } = offer;
  const takesItOut = action === "drain" || (action === "weight" && weight.valueAsNumber === 0);
  const isLast = row.state === "up" && pool.states.up === 1;
  setText(part("#change-warning"), takesItOut && isLast ? "No other backend of this pool is up." : "");
}

async function send() {
  const sent = offer;
  if (!sent || sent.isSent) return;
  const { action, pool, row } = sent;
  const isOnScreen = () => dialog.open && offer === sent;
  if (!tokenInput.disabled) token.set(tokenInput.value);
  tokenInput.value = "";
  sent.isSent = true;
  confirmation.setAttribute("aria-disabled", "true");
  try {
    const answer = await override(pool.name, row.address, ACTIONS[action].change());
    if (isOnScreen()) dialog.close();
    const outcome = answer.state ? `${answer.state}, weight ${number(answer.weight ?? 0)}` : "not listed";
    toast(`${row.address}: ${outcome}. ${answer.warning ?? ""}`);
    controlEvents.dispatchEvent(new Event("change"));
  } catch (error) {
    const isTokenWrong = error instanceof Refusal && error.status === 401;
    const why = isTokenWrong ? "This needs the token of admin.token_file." : explain(error);
    if (isTokenWrong) token.set("");
    if (!isOnScreen()) return toast(`${row.address}: ${why}`);
    sent.isSent = false;
    confirmation.removeAttribute("aria-disabled");
    setText(part("#change-error"), why);
    askForToken(isTokenWrong);
    if (isTokenWrong) tokenInput.focus();
  }
}

/** @param {string} algorithm */
async function swap(algorithm) {
  try {
    await swapAlgorithm(algorithm);
    controlEvents.dispatchEvent(new Event("change"));
  } catch (error) {
    toast(explain(error));
  }
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof Refusal) return `Refused: ${cause(error)}`;
  return "The gateway did not answer, so the change may or may not be in force.";
}

/** @param {boolean} isNeeded */
function askForToken(isNeeded) {
  tokenInput.value = "";
  showField(tokenInput, isNeeded);
}

/**
 * A hidden field must also be disabled, or the form would wait for it to be filled in.
 * @param {HTMLInputElement} input
 * @param {boolean} isShown
 */
function showField(input, isShown) {
  input.disabled = !isShown;
  input.closest("label")?.toggleAttribute("hidden", !isShown);
}

/** @param {string} text */
function toast(text) {
  setText(part("#toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText(part("#toast"), ""), TOAST_MS);
}
