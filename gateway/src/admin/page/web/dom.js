// Finds and fills elements. Strings only ever become text nodes and attribute values.

/** @typedef {"good" | "warn" | "bad" | "idle"} Tone */

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} within
 */
export function find(selector, type, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @param {string} selector
 * @param {ParentNode} within
 */
export function part(selector, within = document) {
  return find(selector, HTMLElement, within);
}

/** @param {string} template Its selector. */
export function copyOf(template) {
  return part("*", document.importNode(find(template, HTMLTemplateElement).content, true));
}

/**
 * Leaves text that has not changed alone, so that it can be selected and copied.
 * @param {HTMLElement} element
 * @param {string} text
 * @param {Tone} [tone]
 */
export function setText(element, text, tone) {
  if (element.textContent !== text) element.textContent = text;
  if (tone) element.dataset.tone = tone;
  else delete element.dataset.tone;
}

/**
 * Returns a function that makes `parent` show some items. An item keeps its element from call to
 * call, and with it the keyboard's focus. The items follow any elements that `parent` has at first.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T) => string} keyOf
 * @param {() => {element: HTMLElement, update: (item: T) => void}} create
 * @returns {(items: T[]) => void}
 */
export function liveList(parent, keyOf, create) {
  /** @type {Map<string, ReturnType<typeof create>>} */
  let shown = new Map();
  const heading = parent.lastElementChild;
  return (items) => {
    const [focused, earlier] = [document.activeElement, shown];
    shown = new Map();
    for (const item of items) {
      const entry = shown.get(keyOf(item)) ?? earlier.get(keyOf(item)) ?? create();
      entry.update(item);
      shown.set(keyOf(item), entry);
    }
    for (const [key, { element }] of earlier) if (!shown.has(key)) element.remove();
    // The others move around the one with the focus, which would lose a key that is down if it moved.
    let place = heading ? heading.nextSibling : parent.firstChild;
    for (const { element } of shown.values()) {
      if (element === place || (element.contains(focused) && element.isConnected)) {
        place = element.nextSibling;
      } else {
        parent.insertBefore(element, place);
      }
    }
    if (focused !== document.activeElement) {
      const heir = focused?.isConnected ? focused : parent.closest("[tabindex]");
      if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
    }
  };
}

/**
 * A {@link liveList} of plain strings.
 * @param {HTMLElement} parent
 * @param {string} tag
 * @returns {(texts: string[]) => void}
 */
export function textList(parent, tag, className = "") {
  return liveList(parent, String, () => {
    const element = Object.assign(document.createElement(tag), { className });
    return { element, update: (text) => setText(element, text) };
  });
}

/** @typedef {{value: string, label: string, isChosen?: boolean}} Choice */

/**
 * A {@link liveList} of buttons. Those with `isChosen` are toggles.
 * @param {HTMLElement} parent
 * @param {(value: string) => void} choose
 * @returns {(choices: Choice[]) => void}
 */
export function choiceList(parent, choose) {
  const create = () => {
    const element = document.createElement("button");
    element.addEventListener("click", () => choose(element.value));
    /** @param {Choice} choice */
    const update = ({ value, label, isChosen }) => {
      element.value = value;
      element.ariaPressed = isChosen === undefined ? null : String(isChosen);
      setText(element, label);
    };
    return { element, update };
  };
  return liveList(parent, (choice) => choice.value, create);
}
