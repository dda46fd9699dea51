import type { RunView, Status } from "./model";

export const isFinal = (status: Status | null): boolean =>
  status !== "Pending" && status !== "Running";

export function duration(seconds: number): string {
  const whole = Math.max(Math.round(seconds), 0);
  const hours = Math.floor(whole / 3600);
  const minutes = Math.floor(whole / 60) % 60;
  const padded = (value: number) => String(value).padStart(2, "0");
  if (hours) return `${hours}h ${padded(minutes)}m`;
  return minutes ? `${minutes}m ${padded(whole % 60)}s` : `${whole}s`;
}

export const moment = (seconds: number | null): string =>
  seconds === null ? "–" : new Date(seconds * 1000).toLocaleString();

export function ago(seconds: number): string {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(seconds * 1000).toLocaleDateString();
}

export function bytes(size: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(size, 1)) / 3), 3);
  return `${Number((size / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB"][power]}`;
}

/** Returns a number with so many digits, or with all its whole digits if it has more. */
export function number(value: number, digits = 4): string {
  const size = Math.abs(value);
  if (size >= 10 ** (digits - 1) && size < 1e21) return String(Math.round(value));
  const short = Number(value.toPrecision(digits));
  return short !== 0 && Math.abs(short) < 1e-4 ? short.toExponential() : String(short);
}

/** Tells whether a text is a float as Python writes one, which "3.10" and "1e5" are not. */
export const isFloat = (text: string): boolean =>
  /^-?((0|[1-9]\d*)\.(0|\d*[1-9])|[1-9](\.\d*[1-9])?e[+-]\d{2,3})$/.test(text);

/** Returns a value that Python has written, with fewer digits if it is a float. */
export const rounded = (text: string, digits = 4): string =>
  isFloat(text) ? number(Number(text), digits) : text;

/** Returns a value as a table shows it. In a column that has text, none is rounded. */
export const cellText = (text: string, column: { has_text: boolean } | undefined): string =>
  column?.has_text ? text : rounded(text);

export const counted = (count: number, noun: string, plural = `${noun}s`): string =>
  `${count.toLocaleString()} ${count === 1 ? noun : plural}`;

/** Returns how far a job's training has got, or else why the job waits. */
export function progressText({ progress, status, reason }: RunView): string {
  if (!progress) return reason;
  const parts = [`Epoch ${progress.epoch}/${progress.epochs}`];
  if (!isFinal(status)) {
    if (progress.step !== null) parts.push(`step ${progress.step}/${progress.steps ?? "?"}`);
    if (progress.seconds_left !== null && progress.fraction < 1) {
      parts.push(`${duration(progress.seconds_left)} left`);
    }
  }
  return parts.join(" · ");
}
