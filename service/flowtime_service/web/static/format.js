export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const UNITS = [
  [86400, "d", 3600, "h"],
  [3600, "h", 60, "min"],
  [60, "min", 1, "s"],
];

/** At most two units: "6 min 32 s". */
export function duration(seconds) {
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 1 ? 3 : seconds < 10 ? 1 : 0)} s`;
  const [large, largeName, small, smallName] = UNITS.find(([size]) => seconds >= size - 0.5);
  const smalls = Math.round(seconds / small);
  const [whole, rest] = [Math.floor((smalls * small) / large), smalls % (large / small)];
  return `${count(whole)} ${largeName}${rest ? ` ${rest} ${smallName}` : ""}`;
}

export function shortened(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  const tail = Math.floor(length / 3); // names that begin alike mostly end in a number
  return [...letters.slice(0, length - 1 - tail), "…", ...letters.slice(-tail)].join("");
}
