// Which backends have a line in the charts, and in which colour.

/** @import {Detail, Row} from "./types.js" */

/** One for each `--line-N` of theme.css. */
const MAX_LINES = 8;

/** @param {Row} row */
function isTroubled(row) {
  return row.is_strained || row.is_failing || row.state === "unhealthy" || row.state === "ejected";
}

/** The top of the table, until the reader ticks or unticks a row. */
export class Charted {
  /** @type {Map<string, number>} Each address keeps its colour for as long as it stays. */
  #colours = new Map();
  #isChosenByHand = false;
  #shouldStartOver = false;

  get addresses() {
    return [...this.#colours.keys()];
  }

  /**
   * A CSS colour; empty for a backend that has no line.
   * @param {string} address
   */
  colourOf(address) {
    return this.#colours.has(address) ? `var(--line-${this.#colours.get(address)})` : "";
  }

  /** The table is about to show other rows. */
  startOver() {
    this.#shouldStartOver = true;
  }

  /**
   * Lines stay while rows merely change places, but up to half give way to backends in trouble.
   * @param {Detail} pool
   */
  follow({ rows, watched }) {
    const present = new Set([...rows, ...watched].map((row) => row.address));
    const staying = this.addresses.filter((address) => present.has(address));
    if (this.#isChosenByHand) return this.#set(staying);
    const troubled = rows.filter(isTroubled).slice(0, MAX_LINES / 2);
    const wanted = new Set([
      ...troubled.map((row) => row.address),
      ...(this.#shouldStartOver ? [] : staying),
      ...rows.map((row) => row.address),
    ]);
    this.#shouldStartOver = false;
    this.#set([...wanted].slice(0, MAX_LINES));
  }

  /**
   * When every colour is taken, the oldest line gives way.
   * @param {string} address
   */
  toggle(address) {
    const others = this.addresses.filter((other) => other !== address);
    this.#set(this.#colours.has(address) ? others : [...others, address].slice(-MAX_LINES));
    this.#isChosenByHand = true;
  }

  /** @param {string[]} addresses */
  #set(addresses) {
    for (const old of this.addresses) if (!addresses.includes(old)) this.#colours.delete(old);
    for (const address of addresses.filter((one) => !this.#colours.has(one))) {
      const taken = new Set(this.#colours.values());
      let colour = 0;
      while (taken.has(colour)) colour += 1;
      this.#colours.set(address, colour);
    }
  }
}
