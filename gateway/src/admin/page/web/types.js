// The JSON of `GET /page/data`, as ../data.rs writes it. Only tsc reads this file.

/**
 * @typedef {"up" | "handover" | "unhealthy" | "ejected" | "drain" | "down"} State
 * @typedef {"down" | "failing" | "panic" | "degraded" | "healthy"} Health
 * @typedef {{min: number, mean: number, max: number}} Spread
 * @typedef {{kind: "granted" | "needs_token"} | {kind: "refused", why: string}} Permission
 * @typedef {{total: number, matches: number, pools: Summary[]}} Overview
 */

/**
 * @typedef {object} Data
 * @property {string} edition
 * @property {number} now
 * @property {"starting" | "ready" | "draining"} readiness
 * @property {Permission} permission
 * @property {boolean} is_state_file_failing
 * @property {string[]} certificate_warnings
 * @property {string[]} key_warnings
 * @property {string[]} algorithms
 * @property {Overview} overview
 * @property {Detail | null} pool
 * @property {ChangeLine[]} changes
 */

/**
 * @typedef {object} Summary
 * @property {string} name
 * @property {string} algorithm
 * @property {Health} health
 * @property {string | null} trouble
 * @property {boolean} is_weighted
 * @property {number} backends
 * @property {Record<State, number>} states
 * @property {number} qps
 * @property {number | null} error_share
 * @property {number | null} p99_seconds
 * @property {string[]} warnings
 */

/**
 * @typedef {object} Detail
 * @property {Summary} summary
 * @property {Spread | null} qps
 * @property {Spread | null} cpu
 * @property {number} matches
 * @property {number} page
 * @property {number} page_size
 * @property {Row[]} rows
 * @property {Row[]} watched
 * @property {string[]} absent
 */

/**
 * @typedef {object} Row
 * @property {string} address
 * @property {State} state
 * @property {string} reason
 * @property {number} weight
 * @property {number} listed_weight
 * @property {number} effective_weight
 * @property {{weight: number | null, drain: boolean} | null} override
 * @property {number} in_flight
 * @property {number} failures
 * @property {number} responses_5xx
 * @property {number} qps
 * @property {number | null} cpu
 * @property {number | null} share
 * @property {number} intended_share
 * @property {boolean} is_strained
 * @property {boolean} is_failing
 */

/**
 * @typedef {"joined" | "left" | "handover" | "up" | "unhealthy" | "ejected" | "drained" | "down"
 *   | "tried_again" | "weight" | "algorithm" | "split" | "rolled_back" | "panic_began" | "panic_ended"
 *   | "source_failed" | "source_recovered" | "started" | "reloaded" | "reload_refused"} Change
 */

/**
 * @typedef {object} ChangeLine
 * @property {Change} change
 * @property {number} first_ms_ago
 * @property {number} last_ms_ago
 * @property {number} count
 * @property {{backend: string | null, detail: string}[]} examples
 * @property {boolean} has_more
 */

export {};
