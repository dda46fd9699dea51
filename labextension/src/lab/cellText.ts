import { number } from "../format";

const DECIMAL = /^-?\d+(\.\d+)?e[+-]?\d+$|^-?\d+\.\d+$/;

/** Returns a value that Python has written, with fewer digits if it is a decimal number. */
export const rounded = (text: string, digits = 4): string =>
  DECIMAL.test(text) ? number(Number(text), digits) : text;
