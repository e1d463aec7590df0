// The admin token. It lives in this module alone: never in the URL or the browser's storage.

import { part } from "./dom.js";

const forget = part("#forget-token");
let secret = "";

export const token = {
  get: () => secret,

  /** @param {string} text */
  set(text) {
    // A token is printable ASCII. The rest came with the paste, and could not go in a header.
    secret = text.replace(/[^!-~]/g, "");
    forget.hidden = secret === "";
  },
};

forget.addEventListener("click", () => token.set(""));
