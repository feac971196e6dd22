// Numbers, sizes and times as people read them.

const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const clock = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" }).format;

/** @param {number | undefined} value */
export const count = (value) => (value === undefined ? UNKNOWN : whole.format(value));

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export const perSecond = (value) => `${(value < 100 ? tenths : whole).format(value)}/s`;

/**
 * @param {Stats | undefined} stats
 * @param {string} name
 */
export const rate = (stats, name) => stats?.[`${name}_details`]?.rate ?? 0;

/** @param {number | undefined} value */
export function bytes(value) {
  if (value === undefined) return UNKNOWN;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${tenths.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours, days] = [Math.floor(seconds / 60), Math.floor(seconds / 3600), Math.floor(seconds / 86400)];
  if (days > 0) return `${days} d ${hours % 24} h`;
  if (hours > 0) return `${hours} h ${minutes % 60} min`;
  return minutes > 0 ? `${minutes} min` : `${seconds} s`;
}

/** @param {string} name */
export const exchangeName = (name) => name || "(default)";

/**
 * @param {string} text
 * @param {number} length
 */
export function shorten(text, length) {
  const characters = [...text];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : text;
}
