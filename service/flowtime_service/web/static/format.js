/** A small number keeps its first digits, and so is never shown as 0. */
export const count = (number) =>
  number.toLocaleString("en", Math.abs(number) < 1 ? { maximumSignificantDigits: 3 } : {});

/** For a price or a sum, of which three digits or all the whole ones are enough. */
export const rounded = (number) =>
  count(number < 100 ? +number.toPrecision(3) : Math.round(number));

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** A line never breaks between a number and its unit. */
const withUnit = (number, unit) => `${number}\u00a0${unit}`;

const UNITS = [
  [86400, "d", 3600, "h"],
  [3600, "h", 60, "min"],
  [60, "min", 1, "s"],
];

/** At most two units: "6 min 32 s". */
export function duration(seconds) {
  if (seconds < 59.5) return withUnit(+seconds.toFixed(seconds < 1 ? 3 : seconds < 10 ? 1 : 0), "s");
  const [large, largeName, small, smallName] = UNITS.find(([size]) => seconds >= size - 0.5);
  const smalls = Math.round(seconds / small);
  const [whole, rest] = [Math.floor((smalls * small) / large), smalls % (large / small)];
  return withUnit(count(whole), largeName) + (rest ? ` ${withUnit(rest, smallName)}` : "");
}

/** For a forecast, whose last digits mean nothing. */
export function roughly(seconds) {
  const step = seconds < 60 ? 1 : seconds < 600 ? 10 : 60;
  return duration(Math.max(1, Math.round(seconds / step)) * step);
}

export const ago = (time, now) =>
  time > now ? `in ${duration(time - now)}` : time < now ? `${duration(now - time)} ago` : "now";

const YEAR_2001 = 1e9;

/** A manual clock often counts from 0, and then its times are no dates. */
export function date(time) {
  if (time < YEAR_2001) return `at ${duration(time)} on the pool's clock`;
  return new Date(1000 * time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}

export const percent = (share) => `${count(Math.round(100 * share))}%`;

export const sentence = (text) => text && text[0].toUpperCase() + text.slice(1);

const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export function amount(resource, value) {
  if (!/memory|storage|disk|hugepages/i.test(resource ?? "") || value < 1024) return count(value);
  const power = Math.min(BYTES.length - 1, Math.floor(Math.log2(value) / 10));
  return withUnit(count(+(value / 1024 ** power).toFixed(1)), BYTES[power]);
}

/** The whole words that all these names begin with, if that is much of them. */
export function sharedPrefix([first, ...others]) {
  let length = others.length && first.length - 1;
  for (const name of others) {
    while (length && !(name.length > length && name.startsWith(first.slice(0, length)))) length--;
  }
  const shared = first.slice(0, length);
  const prefix = (shared.match(/^.*[./:]/s) ?? shared.match(/^.*[_-]/s))?.[0] ?? "";
  return prefix.length > 8 ? prefix : "";
}

/** A long dotted path, such as a Nextflow process's, keeps the last parts that tell it apart. */
export const lastParts = (names, length) =>
  names.map((name) => {
    const parts = name.split(/(?<=[.:/])(?=[^.:/]*[a-z])/i);
    const tails = parts.map((_, index) => parts.slice(-1 - index).join(""));
    const isOwn = (tail) => names.every((other) => other === name || !other.endsWith(tail));
    return name.length > length ? (tails.find(isOwn) ?? name) : name;
  });

/** Long names are cut in the middle. Those that would then be alike show where they differ. */
export function shortened(names, length) {
  const letters = names.map((name) => [...name]);
  const tail = Math.floor(length / 3);
  const cut = letters.map((all) =>
    (all.length <= length
      ? all
      : [...all.slice(0, length - 1 - tail), "…", ...all.slice(-tail)]
    ).join(""),
  );
  const differing = cut.map((label, index) => {
    const alike = letters.filter((_, other) => cut[other] === label);
    if (alike.length === 1) return label;
    const own = letters[index];
    const first = own.findIndex((letter, at) => alike.some((other) => other[at] !== letter));
    const from = Math.max(0, (first < 0 ? own.length : first) - tail);
    const to = from + length - 2;
    return `${from ? "…" : ""}${own.slice(from, to).join("")}${to < own.length ? "…" : ""}`;
  });
  const isUnique = (label) => differing.indexOf(label) === differing.lastIndexOf(label);
  return differing.map((label, index) => (isUnique(label) ? label : names[index]));
}
