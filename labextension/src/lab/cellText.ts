import { number } from "../format";

const DECIMAL = /^-?\d+(\.\d+)?e[+-]?\d+$|^-?\d+\.\d+$/;

/** Returns a value that Python has written, with fewer digits if it is a decimal number. */
export const rounded = (text: string): string => (DECIMAL.test(text) ? number(Number(text)) : text);
