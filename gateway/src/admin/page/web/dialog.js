// The dialog that confirms a change, asks for the token and sends the change. Rows move under the
// pointer, so nothing is changed before a dialog has named it.

import { copyOf, find, part, setText } from "./dom.js";
import { explain, Refusal } from "./gateway.js";
import { toast } from "./toast.js";
import { token } from "./token.js";

/** @import {Permission} from "./types.js" */

/**
 * A change that the reader is asked to confirm. `typed` holds the text of each of its fields.
 * @typedef {object} Offer
 * @property {string} subject The backend or the route, for the report of the outcome.
 * @property {string} title
 * @property {string} effect
 * @property {string} verb
 * @property {{label: string, value: number | string}[]} fields
 * @property {(typed: string[]) => string[]} [notes] What to show beside each field.
 * @property {(typed: string[]) => string} warning Empty if there is nothing to warn of.
 * @property {(typed: string[]) => string} fault Empty if the fields are fit to send.
 * @property {(typed: string[]) => Promise<string>} send Resolves to the outcome.
 */

const SENT = "The change has been sent, and the gateway has yet to answer.";

/** Sends "change" after the gateway has made one. */
export const changeEvents = new EventTarget();

const dialog = find("#change-dialog", HTMLDialogElement);
const tokenInput = find("#change-token", HTMLInputElement);
const fields = part("#change-fields");

/** @type {Offer | null} */
let offered = null;
let isSent = false;
let needsToken = false;

part("#change-cancel").addEventListener("click", () => dialog.close());
part("#change-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (offered && !isSent) void send(offered);
});
fields.addEventListener("input", annotate);
dialog.addEventListener("close", () => {
  if (offered && isSent) toast(`${offered.subject}: ${SENT}`);
});
// A key that is held from opening the dialog must not confirm it.
dialog.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat) event.preventDefault();
});

/**
 * Call it with each answer, since what an open dialog warns of can change.
 * @param {Permission} permission
 */
export function refreshDialog(permission) {
  needsToken = permission.kind === "needs_token";
  document.body.classList.toggle("read-only", permission.kind === "refused");
  annotate();
}

/** @param {Offer} change */
export function offer(change) {
  offered = change;
  setText(part("#change-title"), change.title);
  setText(part("#change-effect"), change.effect);
  setText(part("#change-confirm"), change.verb);
  fields.replaceChildren(...change.fields.map(field));
  markSent(false);
  askForToken(needsToken && !token.get());
  annotate();
  dialog.showModal();
  inputs()[0]?.select();
}

/** @param {Offer["fields"][number]} wanted */
function field({ label, value }) {
  const element = copyOf("#change-field");
  setText(part(".name", element), label);
  find("input", HTMLInputElement, element).value = String(value);
  return element;
}

function inputs() {
  return [...fields.querySelectorAll("input")];
}

function typed() {
  return inputs().map((input) => input.value);
}

function annotate() {
  if (!offered || isSent) return;
  setText(part("#change-warning"), offered.warning(typed()));
  const notes = offered.notes?.(typed()) ?? [];
  fields.querySelectorAll("small").forEach((note, index) => setText(note, notes[index] ?? ""));
}

/** @param {Offer} change */
async function send(change) {
  const fault = change.fault(typed());
  if (fault) return setText(part("#change-error"), fault);
  const isOnScreen = () => dialog.open && offered === change;
  if (!tokenInput.disabled) token.set(tokenInput.value);
  tokenInput.value = "";
  markSent(true);
  try {
    const outcome = await change.send(typed());
    if (offered === change) markSent(false);
    if (isOnScreen()) dialog.close();
    toast(`${change.subject}: ${outcome}`);
    changeEvents.dispatchEvent(new Event("change"));
  } catch (error) {
    const isTokenWrong = error instanceof Refusal && error.status === 401;
    const lack = token.get() ? "That token was refused. It must be" : "This needs a token:";
    const why = isTokenWrong ? `${lack} the one in admin.token_file.` : explain(error);
    if (isTokenWrong) token.set("");
    if (offered === change) markSent(false);
    if (!isOnScreen()) return toast(`${change.subject}: ${why}`);
    setText(part("#change-error"), why);
    // Unless the gateway refused it, the change may still come into force.
    if (!(error instanceof Refusal)) setText(part("#change-cancel"), "Close");
    askForToken(isTokenWrong);
    if (isTokenWrong) tokenInput.focus();
  }
}

/**
 * A change that has been sent cannot be called back, so the dialog stops offering to cancel it.
 * @param {boolean} isWaiting
 */
function markSent(isWaiting) {
  isSent = isWaiting;
  for (const input of inputs()) input.readOnly = isWaiting;
  part("#change-confirm").setAttribute("aria-disabled", String(isWaiting));
  setText(part("#change-cancel"), isWaiting ? "Close" : "Cancel");
  setText(part("#change-progress"), isWaiting ? `${SENT} Closing this does not take it back.` : "");
  setText(part("#change-error"), "");
}

/**
 * A hidden field must also be disabled, or the form would wait for it to be filled in.
 * @param {boolean} isNeeded
 */
function askForToken(isNeeded) {
  tokenInput.value = "";
  tokenInput.disabled = !isNeeded;
  tokenInput.closest("label")?.toggleAttribute("hidden", !isNeeded);
}
