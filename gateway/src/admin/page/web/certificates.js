// The list of certificates, with their expiry and what ACME is doing about them.

import { part, setText } from "./dom.js";
import { factList } from "./facts.js";
import { clock, day, number } from "./format.js";

/**
 * @import {Tone} from "./dom.js"
 * @import {Fact} from "./facts.js"
 * @import {Certificate} from "./types.js"
 */

const MAX_NAMES = 3;
const HOUR_MS = 3_600_000;

const showList = factList(part("#certificates"));

/**
 * @param {Certificate[]} certificates The worst few.
 * @param {number} more How many others there are.
 */
export function showCertificates(certificates, more) {
  showList(certificates.map(fact));
  const rest = more ? `And ${number(more)} more, in no worse state.` : "";
  setText(part("#more-certificates"), certificates.length ? rest : "No listener has TLS.");
}

/**
 * @param {Certificate} certificate
 * @returns {Fact}
 */
function fact(certificate) {
  const { names, file, error, expires_at: expiry } = certificate;
  const others = names.length > MAX_NAMES ? ` and ${number(names.length - MAX_NAMES)} more` : "";
  const name = names.slice(0, MAX_NAMES).join(", ") + others || "No DNS name";
  const [value, tone] = state(certificate);
  const lines = [expiry ? `Valid until ${day(Date.parse(expiry))}` : "", source(certificate), error ?? ""];
  return { key: file ?? `ACME ${name}`, name, value, tone, lines };
}

/**
 * @param {Certificate} certificate
 * @returns {[string, Tone]}
 */
function state({ validity, error, expires_at: expiry }) {
  if (validity === "expired") return ["expired", "bad"];
  if (validity === "not_yet_valid") return ["not valid yet", "bad"];
  if (expiry === null) return ["none yet", error ? "bad" : "warn"];
  const hours = Math.max(0, Math.floor((Date.parse(expiry) - Date.now()) / HOUR_MS));
  const left = hours < 48 ? `${hours} h` : `${number(Math.floor(hours / 24))} days`;
  return [`${left} left`, validity === "expiring" || error ? "warn" : "good"];
}

/** @param {Certificate} certificate */
function source({ file, acme }) {
  if (!acme) return file ?? "";
  const next = acme.next_order_at === null ? null : Date.parse(acme.next_order_at);
  if (acme.state === "issued") return `From ACME${next ? `, to be renewed on ${day(next)}` : ""}`;
  const doing = acme.state === "failing" ? "ACME is failing" : "ACME is ordering one";
  return next ? `${doing}; the next try is at ${clock(next)}` : doing;
}
