// The overview: the gateway's figures, its routes, its refusals and its listeners.

import { showCertificates } from "./certificates.js";
import { part, setText } from "./dom.js";
import { factList } from "./facts.js";
import { number, percent, share } from "./format.js";
import { showRoutes } from "./routes.js";
import { errorTone } from "./traffic.js";

/**
 * @import {Fact} from "./facts.js"
 * @import {CacheUsage, Listener, Overview, Pools, RefusalCount, TcpPool} from "./types.js"
 */

const PROTOCOLS = { http: "HTTP", h2c: "HTTP, h2c", https: "HTTPS", tcp: "TCP", tls: "TCP, TLS", passthrough: "TLS passthrough" };

const showRefusals = factList(part("#refusals"));
const showListeners = factList(part("#listeners"));

/**
 * @param {Overview} overview
 * @param {Pools} pools
 */
export function showOverview(overview, { healthy, total }) {
  const { qps, error_share: errors, routes, refusals, listeners } = overview;
  const refused = refusals.reduce((sum, refusal) => sum + refusal.last_minute, 0);
  setText(part("#total-qps"), number(qps));
  setText(part("#total-errors"), share(errors), errorTone(errors));
  setText(part("#total-refused"), number(refused));
  setText(part("#total-pools"), `${number(healthy)} of ${number(total)}`, healthy < total ? "warn" : undefined);
  setText(part("#total-connections"), number(overview.connections));
  showCache(overview.cache);
  showRoutes(routes);
  showRefusals(refusals.map(refusalFact));
  part("#no-refusals").hidden = refusals.length > 0;
  showListeners(listeners.map(listenerFact));
  showCertificates(overview.certificates, overview.more_certificates);
}

/** @param {CacheUsage | null} cache */
function showCache(cache) {
  part("#cache").hidden = cache === null;
  if (cache === null) return;
  setText(part("#cache-hits"), share(cache.hit_share));
  setText(part("#cache-usage"), `${number(cache.responses)} stored, ${percent(cache.size ? cache.bytes / cache.size : null)} full`);
}

/**
 * @param {RefusalCount} refusal
 * @returns {Fact}
 */
function refusalFact({ cause, description, last_minute: recent, total }) {
  const value = `${number(recent)} / ${number(total)}`;
  return { key: cause, name: cause, value, tone: recent ? undefined : "idle", lines: [description] };
}

/**
 * @param {Listener} listener
 * @returns {Fact}
 */
function listenerFact(listener) {
  const { name, address, protocol, proxy_protocol: needsProxyHeader, client_auth: clientAuth } = listener;
  const details = [name, needsProxyHeader && "PROXY header required", clientAuth && `client certificate ${clientAuth}`];
  const lines = [details.filter(Boolean).join(" · "), ...listener.tcp_pools.map(tcpPoolLine)];
  return { key: address, name: address, value: PROTOCOLS[protocol], lines };
}

/** @param {TcpPool} pool */
function tcpPoolLine({ name, open, connected, failed }) {
  return `to ${name}: ${number(open)} open · ${number(connected)} in all · ${number(failed)} failed`;
}
