// Calls to the admin listener. Paths are relative, so the page also works behind a proxy's prefix.

import { cause } from "./format.js";
import { token } from "./token.js";

/** @import {Data, Route, Row} from "./types.js" */

const TIMEOUT_MS = 15_000;

/** The gateway answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Says what became of a change whose call failed.
 * @param {unknown} error
 */
export function explain(error) {
  if (error instanceof Refusal) return `Refused: ${cause(error)}`;
  return "The gateway did not answer, so the change may or may not be in force.";
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
async function call(method, path, body) {
  const secret = method === "GET" ? "" : token.get();
  const response = await fetch(path, {
    method,
    headers: secret ? { authorization: `Bearer ${secret}` } : {},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) return response.json();
  const answer = await response.json().catch(() => null);
  throw new Refusal(response.status, answer?.error ?? `status ${response.status}`);
}

/**
 * @param {URLSearchParams} question
 * @returns {Promise<Data>}
 */
export function fetchData(question) {
  return call("GET", `page/data?${question}`);
}

/**
 * Resolves once the change is in force. The answer has no row if the backend has left.
 * @param {string} pool
 * @param {string} address
 * @param {{weight: number} | {drain: boolean} | null} change Null removes the override.
 * @returns {Promise<Partial<Row> & {warning?: string}>}
 */
export function override(pool, address, change) {
  const path = `api/v1/pools/${encodeURIComponent(pool)}/backends/${encodeURIComponent(address)}`;
  return change ? call("PATCH", path, change) : call("DELETE", `${path}/override`);
}

/**
 * Resolves once the change is in force.
 * @param {string} route
 * @param {Record<string, number> | null} split The shares by pool. Null removes the override.
 * @returns {Promise<Route & {warning?: string}>}
 */
export function overrideSplit(route, split) {
  const path = `api/v1/routes/${encodeURIComponent(route)}`;
  return split ? call("PATCH", path, { split }) : call("DELETE", `${path}/override`);
}

/** @param {string} algorithm */
export async function swapAlgorithm(algorithm) {
  await call("PUT", "page/algorithm", algorithm);
}
