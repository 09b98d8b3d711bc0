const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (n) => whole.format(n);
export const compact = (n) => short.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function scaled(n, units) {
  const [unit, size] = units.findLast(([, size]) => n >= size) ?? units[0];
  return `${rough.format(n / size)} ${unit}`;
}

export const duration = (seconds) => scaled(seconds, [["ms", 0.001], ["s", 1], ["min", 60], ["h", 3600], ["d", 86400]]);
export const bytes = (n) => scaled(n, ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, power) => [unit, 1024 ** power]));
