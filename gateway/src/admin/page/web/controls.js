// A pool's controls: drains, weights and the demo's algorithm.

import { changeEvents, offer } from "./dialog.js";
import { choiceList, part } from "./dom.js";
import { number, wholeNumber } from "./format.js";
import { explain, override, swapAlgorithm } from "./gateway.js";
import { toast } from "./toast.js";

/**
 * @import {Detail} from "./types.js"
 * @typedef {keyof typeof ACTIONS} Action
 */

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
    effect: "This gateway keeps that weight until you reset it, whatever discovery or RALB says.",
    change: (/** @type {string} */ weight) => ({ weight: Number(weight) }),
  },
  reset: {
    verb: "Reset",
    effect: "It goes back to its listed weight, and is no longer drained.",
    change: () => null,
  },
};

const showAlgorithms = choiceList(part("#algorithms"), swap);
const showAbsent = choiceList(part("#absent"), (address) => offerChange("reset", address));

/** @type {Detail | null} The pool that was last on the page, as last heard. */
let shown = null;

/**
 * @param {Detail} pool
 * @param {string[]} algorithms Those that the reader may swap to.
 */
export function showControls(pool, algorithms) {
  part("#pool-algorithm").hidden = algorithms.length > 0;
  const current = pool.summary.algorithm;
  showAlgorithms(algorithms.map((value) => ({ value, label: value, isChosen: value === current })));
  showAbsent(pool.absent.map((value) => ({ value, label: `Reset ${value}` })));
  shown = pool;
}

/**
 * @param {Action} action
 * @param {string} address
 */
export function offerChange(action, address) {
  if (!shown) return;
  const [{ verb, effect, change }, pool] = [ACTIONS[action], shown.summary.name];
  offer({
    subject: address,
    title: `${verb} ${address} in ${pool}?`,
    effect,
    verb,
    fields: action === "weight" ? [{ label: "Weight", value: rowOf(address)?.weight ?? "" }] : [],
    warning: ([weight = ""]) => warning(action, address, weight),
    fault: ([weight]) => (weight === undefined ? "" : weightFault(address, weight)),
    async send([weight = ""]) {
      const answer = await override(pool, address, change(weight));
      const outcome = answer.state ? `${answer.state}, weight ${number(answer.weight ?? 0)}` : "not listed";
      return `${outcome}. ${answer.warning ?? ""}`;
    },
  });
}

/** @param {string} address */
function rowOf(address) {
  return [...(shown?.rows ?? []), ...(shown?.watched ?? [])].find((row) => row.address === address);
}

/**
 * @param {Action} action
 * @param {string} address
 * @param {string} weight As typed.
 */
function warning(action, address, weight) {
  if (!shown) return "";
  const { states, algorithm, is_weighted: isWeighted } = shown.summary;
  const takesItOut = action === "drain" || wholeNumber(weight, MAX_WEIGHT) === 0;
  const isServing = ["up", "handover"].includes(rowOf(address)?.state ?? "");
  if (takesItOut && isServing && states.up + states.handover === 1) {
    return "No other backend of this pool is up.";
  }
  const isIgnored = action === "weight" && !isWeighted;
  return isIgnored ? `Under ${algorithm}, a weight other than 0 has no effect.` : "";
}

/**
 * The listed weight is fit to send too, since an override pins the backend to it.
 * @param {string} address
 * @param {string} typed
 */
function weightFault(address, typed) {
  const weight = wholeNumber(typed, MAX_WEIGHT);
  if (weight === null) return `Type a whole number from 0 to ${MAX_WEIGHT}.`;
  return weight === rowOf(address)?.override?.weight ? "It is set to that weight already." : "";
}

/** @param {string} algorithm */
async function swap(algorithm) {
  try {
    await swapAlgorithm(algorithm);
    changeEvents.dispatchEvent(new Event("change"));
  } catch (error) {
    toast(explain(error));
  }
}
