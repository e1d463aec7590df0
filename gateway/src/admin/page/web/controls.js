// Drains, weights and the demo's algorithm. Rows move under the pointer, so a change to a backend
// is first confirmed in a dialog that names it.

import { choiceList, find, part, setText } from "./dom.js";
import { cause, number } from "./format.js";
import { override, Refusal, swapAlgorithm } from "./gateway.js";
import { token } from "./token.js";

/**
 * @import {Data, Detail} from "./types.js"
 * @typedef {keyof typeof ACTIONS} Action
 */

const TOAST_MS = 8000;
const MAX_WEIGHT = 65535;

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
    change: () => ({ weight: Number(weight.value) }),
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
const showAbsent = choiceList(part("#absent"), (address) => offerChange("reset", address));

/** @type {{action: Action, pool: string, address: string, isSent: boolean} | null} */
let offer = null;
/** @type {Detail | null} The pool on the page, as last heard. */
let shown = null;
let needsToken = false;
let toastTimer = 0;

part("#change-cancel").addEventListener("click", () => dialog.close());
part("#change-form").addEventListener("submit", (event) => {
  event.preventDefault();
  void send();
});
weight.addEventListener("input", warn);
// A key that is held from opening the dialog must not confirm it.
dialog.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat) event.preventDefault();
});


/** @param {Data} data */
export function showControls({ permission, algorithms, pool }) {
  needsToken = permission.kind === "needs_token";
  document.body.classList.toggle("read-only", permission.kind === "refused");
  part("#pool-algorithm").hidden = algorithms.length > 0;
  const current = pool?.summary.algorithm;
  showAlgorithms(algorithms.map((value) => ({ value, label: value, isChosen: value === current })));
  showAbsent((pool?.absent ?? []).map((value) => ({ value, label: `Reset ${value}` })));
  shown = pool;
  warn();
}

/**
 * @param {Action} action
 * @param {string} address
 */
export function offerChange(action, address) {
  if (!shown) return;
  const { verb, effect } = ACTIONS[action];
  offer = { action, pool: shown.summary.name, address, isSent: false };
  setText(part("#change-title"), `${verb} ${address} in ${offer.pool}?`);
  setText(part("#change-effect"), effect);
  setText(part("#change-error"), "");
  setText(confirmation, verb);
  confirmation.removeAttribute("aria-disabled");
  weight.value = String(offeredRow()?.weight ?? "");
  showField(weight, action === "weight");
  askForToken(needsToken && !token.get());
  warn();
  dialog.showModal();
  if (action === "weight") weight.select();
}

function offeredRow() {
  return [...(shown?.rows ?? []), ...(shown?.watched ?? [])].find((row) => row.address === offer?.address);
}

/** Runs with each answer too, since the pool can change while the dialog is open. */
function warn() {
  if (!offer || !shown) return;
  const { states, algorithm, is_weighted: isWeighted } = shown.summary;
  const isReweighted = offer.action === "weight";
  const takesItOut = offer.action === "drain" || (isReweighted && /^\s*0+\s*$/.test(weight.value));
  const isServing = ["up", "handover"].includes(offeredRow()?.state ?? "");
  let warning = "";
  if (takesItOut && isServing && states.up + states.handover === 1) {
    warning = "No other backend of this pool is up.";
  } else if (isReweighted && !isWeighted) {
    warning = `Under ${algorithm}, a weight other than 0 has no effect.`;
  }
  setText(part("#change-warning"), warning);
}

/** Empty if the typed weight is fit to send. */
function weightFault() {
  if (!/^\s*\d{1,5}\s*$/.test(weight.value) || Number(weight.value) > MAX_WEIGHT) {
    return `Type a whole number from 0 to ${MAX_WEIGHT}.`;
  }
  return Number(weight.value) === offeredRow()?.weight ? "That is its weight already." : "";
}

async function send() {
  const sent = offer;
  if (!sent || sent.isSent) return;
  const { action, pool, address } = sent;
  const fault = action === "weight" && weightFault();
  if (fault) return setText(part("#change-error"), fault);
  const isOnScreen = () => dialog.open && offer === sent;
  if (!tokenInput.disabled) token.set(tokenInput.value);
  tokenInput.value = "";
  sent.isSent = true;
  confirmation.setAttribute("aria-disabled", "true");
  try {
    const answer = await override(pool, address, ACTIONS[action].change());
    if (isOnScreen()) dialog.close();
    const outcome = answer.state ? `${answer.state}, weight ${number(answer.weight ?? 0)}` : "not listed";
    toast(`${address}: ${outcome}. ${answer.warning ?? ""}`);
    controlEvents.dispatchEvent(new Event("change"));
  } catch (error) {
    const isTokenWrong = error instanceof Refusal && error.status === 401;
    const lack = token.get() ? "That token was refused. It must be" : "This needs a token:";
    const why = isTokenWrong ? `${lack} the one in admin.token_file.` : explain(error);
    if (isTokenWrong) token.set("");
    if (!isOnScreen()) return toast(`${address}: ${why}`);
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
