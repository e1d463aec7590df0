// A list whose items have a name, a value at the right, and lines of detail underneath.

import { copyOf, liveList, part, setText, textList } from "./dom.js";

/**
 * @import {Tone} from "./dom.js"
 * @typedef {{key: string, name: string, value: string, tone?: Tone, lines: string[]}} Fact
 */

/**
 * A {@link liveList} of facts. Empty lines are left out.
 * @param {HTMLElement} parent
 * @returns {(facts: Fact[]) => void}
 */
export function factList(parent) {
  const create = () => {
    const element = copyOf("#fact");
    const showLines = textList(part("ul", element), "li");
    /** @param {Fact} fact */
    const update = ({ name, value, tone, lines }) => {
      setText(part(".name", element), name);
      setText(part(".value", element), value, tone);
      showLines(lines.filter(Boolean));
    };
    return { element, update };
  };
  return liveList(parent, (fact) => fact.key, create);
}
