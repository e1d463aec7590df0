// The JSON of `GET /page/data`, as ../data.rs writes it. Only tsc reads this file.

/**
 * @typedef {"up" | "handover" | "unhealthy" | "ejected" | "drain" | "down"} State
 * @typedef {"down" | "failing" | "panic" | "degraded" | "healthy"} Health
 * @typedef {{min: number, mean: number, max: number}} Spread
 * @typedef {{kind: "granted" | "needs_token"} | {kind: "refused", why: string}} Permission
 * @typedef {{total: number, healthy: number, matches: number, worst: Summary | null, cards: Summary[]}} Pools
 * @typedef {{qps: number, error_share: number | null, abandoned_share: number, p99_seconds: number | null}} Traffic
 * @typedef {{cause: string, description: string, last_minute: number, total: number}} RefusalCount
 */

/**
 * @template T
 * @typedef {{matches: number, page: number, page_size: number, rows: T[]}} Page
 */

/**
 * @typedef {object} Data
 * @property {string} edition
 * @property {number} now
 * @property {Permission} permission
 * @property {string[]} warnings
 * @property {string[]} algorithms
 * @property {{total: number, routes: RouteRow[]}} rollbacks
 * @property {Pools} pools
 * @property {Overview | null} overview
 * @property {Detail | null} pool
 * @property {ChangeLine[]} changes
 */

/**
 * @typedef {object} Overview
 * @property {number} qps
 * @property {number | null} error_share
 * @property {number} connections
 * @property {CacheUsage | null} cache
 * @property {Page<RouteRow>} routes
 * @property {RefusalCount[]} refusals
 * @property {Listener[]} listeners
 * @property {Certificate[]} certificates
 * @property {number} more_certificates
 */

/**
 * @typedef {object} CacheUsage
 * @property {number | null} hit_share
 * @property {number} responses
 * @property {number} bytes
 * @property {number} size
 */

/**
 * @typedef {object} Route
 * @property {string | null} name
 * @property {string[]} matches
 * @property {string} action
 * @property {Traffic} traffic
 * @property {Split | null} split
 *
 * @typedef {Route & {place: number, more_matches: number, pool: string | null}} RouteRow
 * @typedef {{is_overridden: boolean, rollback_to: string | null, pools: SplitPool[]}} Split
 */

/**
 * @typedef {object} SplitPool
 * @property {string} name
 * @property {number} share
 * @property {number} listed_share
 * @property {boolean} is_usable
 * @property {Traffic} traffic
 * @property {{reason: string, at: string} | null} rolled_back
 */

/**
 * @typedef {object} TcpPool
 * @property {string} name
 * @property {number} open
 * @property {number} connected
 * @property {number} failed
 */

/**
 * @typedef {object} Listener
 * @property {string | null} name
 * @property {string} address
 * @property {"http" | "h2c" | "https" | "tcp" | "tls" | "passthrough"} protocol
 * @property {TcpPool[]} tcp_pools
 * @property {boolean} proxy_protocol
 * @property {"required" | "optional" | "unverified" | null} client_auth
 */

/**
 * @typedef {object} Certificate
 * @property {string[]} names
 * @property {"expired" | "missing" | "not_yet_valid" | "expiring" | "valid"} validity
 * @property {string | null} expires_at
 * @property {string | null} file
 * @property {{state: "issued" | "ordering" | "failing", next_order_at: string | null} | null} acme
 * @property {string | null} error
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
 * @property {Spread | null} latency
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
 * @property {number | null} latency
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
 * @property {string | null} pool
 * @property {number} first_ms_ago
 * @property {number} last_ms_ago
 * @property {number} count
 * @property {{backend: string | null, detail: string}[]} examples
 * @property {boolean} has_more
 */

export {};
