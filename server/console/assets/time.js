// Times are UTC text with microseconds, as the API spells them. Milliseconds serve only to draw.

/** A derived row that has always been there starts at this time. */
export const beginning = "0001-01-01T00:00:00Z";

/** @param {string} time */
export const millis = (time) => Date.parse(`${time.slice(0, 19)}Z`) + Number(`0${time.slice(19, -1)}`) * 1000;

/** Returns text that sorts as the times do. @param {string} time */
export const sortable = (time) => time.slice(0, 19) + time.slice(20, -1).padEnd(6, "0");

/** Sorts times, and leaves out repeats. @param {string[]} times */
export const inOrder = (times) => [...new Set(times)].sort((a, b) => (sortable(a) < sortable(b) ? -1 : 1));

/** @param {number} ms */
export const fromMillis = (ms) => new Date(ms).toISOString().replace(".000", "");

/** Returns the microsecond before. @param {string} time */
export function justBefore(time) {
  const micros = Number(sortable(time).slice(19));
  const second = micros ? time : fromMillis(millis(time) - 1000);
  return `${second.slice(0, 19)}.${String((micros || 1_000_000) - 1).padStart(6, "0")}Z`;
}

/** Leaves out only what is zero. @param {string} time */
export const exact = (time) => time.replace("T00:00:00Z", "").replace("T", " ").replace("Z", "");

/** @param {string} time */
export const toTheSecond = (time) => exact(time).slice(0, 19);

const typedTime =
  /^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:(?:,?\s+|T)(\d\d?)(?::(\d\d)(:\d\d(?:\.\d+)?)?)?\s*([ap]m)?)?\s*(?:Z|UTC|GMT)?(?:([+-])(\d\d?):?(\d\d)?)?$/i;

/** Spells for the API a time that starts with its year. It leaves any other text for the server to refuse. @param {string} text */
export function fromTyped(text) {
  const [, year, month = "", day = "", hour = "", minute = "00", seconds = ":00", half, sign, zone, zoneMinutes = "00"] =
    typedTime.exec(text.trim()) ?? [];
  if (!year || (zone && !hour) || (half && Number(hour) > 12)) return text.trim();
  const two = (/** @type {string | number} */ n) => String(n).padStart(2, "0");
  const date = `${year}-${two(month)}-${two(day)}`;
  const hours = half ? (Number(hour) % 12) + (half.toLowerCase() === "pm" ? 12 : 0) : hour;
  return hour ? `${date}T${two(hours)}:${minute}${seconds}${zone ? `${sign}${two(zone)}:${zoneMinutes}` : "Z"}` : date;
}

let clockError = 0;

/** Returns the server's time, since the browser's clock may be wrong. */
export const now = () => Date.now() - clockError;

/** Takes the Date of an answer, which is cut to the second and takes a while to come. @param {number} ms */
export function setClock(ms) {
  if (Math.abs(now() - ms) > 30_000) clockError = Date.now() - ms;
}

/** Returns the time of day, with the date if that is not today's. @param {number} ms */
export const clock = (ms) => `${fromMillis(ms).slice(0, 19).replace(fromMillis(now()).slice(0, 11), "").replace("T", " ")} UTC`;

/** @type {[string, number][]} */
const units = [
  ["years", 31_557_600],
  ["days", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

/** @param {number} seconds */
export function duration(seconds) {
  const [name, size] = units.find(([, size]) => seconds >= (size === 1 ? 1 : 2 * size) || (seconds === size && size <= 3600)) ?? [
    "ms",
    0.001,
  ];
  const amount = seconds / size;
  return seconds === 0 ? "0 s" : `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${name}`;
}

/** @param {string} time */
export function ago(time) {
  const seconds = Math.round((now() - millis(time)) / 1000);
  if (Math.abs(seconds) < 2) return "just now";
  return seconds < 0 ? `in ${duration(-seconds)}` : `${duration(seconds)} ago`;
}

const [second, minute, hour, day] = [1000, 60_000, 3_600_000, 86_400_000];
const steps = [1, 5, 15, 30]
  .flatMap((n) => [n * second, n * minute])
  .concat(hour, 3 * hour, 6 * hour, 12 * hour, day, 2 * day, 7 * day, 14 * day);
const monthSteps = [1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000, 12_000, 24_000, 60_000];

/** Returns at most so many round times in a range. @param {number} from @param {number} to @param {number} most */
export function ticks(from, to, most) {
  const least = (to - from) / most;
  const step = Math.min(...steps.filter((size) => size >= least));
  const found = [];
  if (Number.isFinite(step)) {
    for (let at = Math.ceil(from / step) * step; at <= to; at += step) {
      const text = fromMillis(at);
      found.push({ at, label: at % day === 0 ? text.slice(0, 10) : text.slice(11, step < minute ? 19 : 16) });
    }
    return found;
  }
  const months = monthSteps.find((n) => n * 30 * day >= least) ?? 120_000;
  for (let month = Math.floor((new Date(from).getUTCFullYear() * 12) / months) * months; ; month += months) {
    const at = new Date(0).setUTCFullYear(0, month, 1);
    if (at > to) return found;
    if (at >= from) found.push({ at, label: fromMillis(at).slice(0, months < 12 ? 7 : 4) });
  }
}
