// JSON whose 64-bit integers, such as ids in headers, keep every digit when they are shown or sent back.

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  return JSON.parse(text, (_key, value, /** @type {{source: string} | undefined} */ context = undefined) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );
}

/**
 * What a user means by typing `text` as a value: JSON if it is JSON, or else the text itself.
 * @param {string} text
 * @returns {unknown}
 */
export function fromTyped(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/**
 * The inverse of `fromTyped`.
 * @param {unknown} value
 */
export function toTyped(value) {
  const isPlain = typeof value === "string" && /^.+$/.test(value) && fromTyped(value) === value;
  return isPlain ? value : JSON.stringify(value);
}
