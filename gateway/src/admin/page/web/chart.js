// The charts: a line for each charted backend, over a band that spans all that serve.

import { find, liveList, part, setText } from "./dom.js";
import { milliseconds, number, percent } from "./format.js";

/**
 * @import {Charted} from "./charted.js"
 * @import {Sample} from "./history.js"
 * @typedef {{time: number, label: string}} Marker
 * @typedef {{address: string, colour: string}} Line
 * @typedef {{time: number, value: number}} Point
 */

const MARGIN = { top: 18, right: 4, bottom: 20, left: 56 };
const MINUTE_MS = 60_000;
/** Lines break at a longer gap, so that an outage is not drawn as a calm. */
const MAX_GAP_MS = 4000;
const MARKER_LABEL_PX = 130;

const CHARTS = /** @type {const} */ ([
  { figure: "cpu", format: percent, minTop: 0.2, none: "No serving backend reports its CPU" },
  { figure: "latency", format: milliseconds, minTop: 0.005, none: "No backend has answered lately" },
  { figure: "qps", format: number, minTop: 1, none: "No backend is serving" },
]);

const showLegend = liveList(
  part("#legend"),
  (/** @type {Line} */ line) => line.address,
  () => {
    const element = document.createElement("li");
    /** @param {Line} line */
    const update = ({ address, colour }) => {
      setText(element, address);
      element.style.setProperty("--line", colour);
    };
    return { element, update };
  },
);

/**
 * @param {Sample[]} samples
 * @param {Charted} charted
 * @param {Marker[]} markers Newest first.
 */
export function showCharts(samples, charted, markers) {
  const lines = charted.addresses.map((address) => ({ address, colour: charted.colourOf(address) }));
  showLegend(lines);
  for (const chart of CHARTS) draw(chart, samples, lines, markers);
}

/**
 * @param {typeof CHARTS[number]} chart
 * @param {Sample[]} samples
 * @param {Line[]} lines
 * @param {Marker[]} markers
 */
function draw({ figure, format, minTop, none }, samples, lines, markers) {
  const [first, last] = [samples[0], samples.at(-1)];
  if (!first || !last) return;
  const chart = find(`#${figure}-chart`, SVGSVGElement);
  if (!chart.checkVisibility()) return;
  const [left, right] = [MARGIN.left, chart.clientWidth - MARGIN.right];
  const [top, bottom] = [MARGIN.top, chart.clientHeight - MARGIN.bottom];

  /** @param {"min" | "mean" | "max"} edge */
  const band = (edge) => runsOf(samples, (sample) => sample[figure]?.[edge]);
  const [lows, highs] = [band("min"), band("max")];
  const series = lines.map(({ address, colour }) => ({
    colour,
    runs: runsOf(samples, (sample) => sample.backends.get(address)?.[figure]),
  }));
  const points = [...highs, ...series.flatMap(({ runs }) => runs)].flat();
  const highest = Math.max(minTop, ...points.map((point) => point.value));
  const step = roundStep(highest / 5);
  const steps = Math.ceil(highest / step);
  const span = Math.max(MINUTE_MS, last.time - first.time);

  const x = (/** @type {number} */ time) => right - ((last.time - time) / span) * (right - left);
  const y = (/** @type {number} */ value) => bottom - (value / (steps * step)) * (bottom - top);
  const xy = (/** @type {Point} */ at) => `${x(at.time).toFixed(1)} ${y(at.value).toFixed(1)}`;
  // The closing "h0" makes a lone point a dot.
  const path = (/** @type {Point[][]} */ runs) => runs.map((run) => `M${run.map(xy)}h0`).join("");

  const shapes = [];
  for (let rung = 0; rung <= steps; rung += 1) {
    const level = y(rung * step);
    shapes.push(shape("line", { class: "rule", x1: left, x2: right, y1: level, y2: level }));
    shapes.push(label(format(rung * step), left - 6, level + 4, "end"));
  }
  const tick = span > 2 * MINUTE_MS ? MINUTE_MS : span > 1.25 * MINUTE_MS ? 30_000 : 15_000;
  for (let age = tick; age <= span; age += tick) {
    const text = tick === MINUTE_MS ? `−${age / MINUTE_MS} min` : `−${age / 1000} s`;
    shapes.push(label(text, x(last.time - age), bottom + 16, "middle"));
  }
  const outlines = highs.map((run, index) => [...run, ...(lows[index] ?? []).reverse()]);
  shapes.push(shape("path", { class: "band", d: path(outlines) }));
  shapes.push(shape("path", { class: "mean", d: path(band("mean")) }));
  for (const { colour, runs } of series.filter((one) => one.runs.length > 0)) {
    const line = shape("path", { class: "line", d: path(runs) });
    line.style.color = colour;
    shapes.push(line);
  }
  let freeUpTo = Infinity;
  for (const marker of markers.filter(({ time }) => time > first.time && time <= last.time)) {
    const at = x(marker.time);
    const event = shape("g", { class: "event" });
    event.append(shape("line", { x1: at, x2: at, y1: top - 4, y2: bottom }));
    const middle = Math.min(Math.max(at, MARKER_LABEL_PX / 2), right - MARKER_LABEL_PX / 2);
    if (middle <= freeUpTo) {
      event.append(label(marker.label, middle, top - 7, "middle"));
      freeUpTo = middle - MARKER_LABEL_PX;
    }
    shapes.push(event);
  }
  if (points.length === 0) shapes.push(label(none, (left + right) / 2, y(step * 1.4), "middle"));
  chart.replaceChildren(...shapes);

  const spread = last[figure];
  const summary = spread ? `From ${format(spread.min)} to ${format(spread.max)}` : none;
  chart.setAttribute("aria-label", summary);
}

/**
 * The unbroken stretches of a figure.
 * @param {Sample[]} samples
 * @param {(sample: Sample) => number | null | undefined} read
 */
function runsOf(samples, read) {
  /** @type {Point[][]} */
  const runs = [];
  let previous = -Infinity;
  for (const sample of samples) {
    const [time, value] = [sample.time, read(sample) ?? null];
    if (value !== null) {
      if (time - previous > MAX_GAP_MS) runs.push([]);
      runs.at(-1)?.push({ time, value });
    }
    previous = value === null ? -Infinity : time;
  }
  return runs;
}

/**
 * The first of 1, 2, 5, 10 and so on, at any power of ten, that reaches `least`.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/**
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {"middle" | "end"} anchor
 */
function label(text, x, y, anchor) {
  return Object.assign(shape("text", { x, y, "text-anchor": anchor }), { textContent: text });
}
