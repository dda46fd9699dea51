// Shortens long names so that what differs between them is kept. views/names.py does the same.

/** Matches the last word, which starts after a separator or at a capital. */
const LAST_WORD = /(?<=[^\p{L}\p{N}])[\p{L}\p{N}]*$|(?<=\p{Ll})\p{Lu}[\p{Ll}\p{N}]*$/u;
const LONGEST_LEAD = 8;

/** Names that are shown together, such as a column's values or a list's rows. */
export class Names {
  /** The characters that follow each beginning of a name. */
  private readonly next = new Map<string, Set<string>>();

  constructor(names: Iterable<string>) {
    for (const name of new Set(names)) {
      for (let end = 0; end <= name.length; end++) {
        const start = name.slice(0, end);
        this.next.set(start, (this.next.get(start) ?? new Set<string>()).add(name.charAt(end)));
      }
    }
  }

  /** Returns a name in at most `length` characters, as in "efficientn…small". */
  short(name: string, length: number): string {
    if (name.length <= length) return name;
    // If there is no room for all the forks, the last one tells it from the name most like it.
    for (let forks = this.forks(name); forks.length; forks = forks.slice(1)) {
      for (let reach = length; reach >= (forks.length > 1 ? 3 : 1); reach--) {
        const stretches = forks.map((fork) => [wordStart(name, fork), fork + reach]);
        const text = excerpt(name, [[0, reach], ...stretches]);
        if (text.length <= length) return text;
      }
    }
    return `${name.slice(0, length - 1)}…`;
  }

  /** Returns a name's beginning, which may be cut, and the rest, which tells it from the others. */
  split(name: string): [string, string] {
    const start = wordStart(name, this.forks(name).at(-1) ?? name.length);
    return [name.slice(0, start), name.slice(start)];
  }

  /** Returns the places at which a name parts from others. */
  private forks(name: string): number[] {
    const places = Array.from({ length: name.length + 1 }, (_, place) => place);
    return places.filter((place) => (this.next.get(name.slice(0, place))?.size ?? 0) > 1);
  }
}

/** Returns where the word at a place starts, or a place a little before if the word is long. */
function wordStart(name: string, place: number): number {
  // At a separator or at the end, it is the word before that differs, as in `1.` beside `10.`.
  const last = /[\p{L}\p{N}]/u.test(name.charAt(place)) ? place : Math.max(place - 1, 0);
  const start = Math.min(LAST_WORD.exec(name.slice(0, last + 1))?.index ?? 0, last);
  return last - start <= LONGEST_LEAD ? start : last - LONGEST_LEAD / 2;
}

/** Returns these stretches of a name, with an ellipsis for each gap of two characters or more. */
function excerpt(name: string, stretches: number[][]): string {
  const isIn = (place: number) =>
    place === name.length || stretches.some(([from, to]) => from! <= place && place < to!);
  const isKept = (place: number) => isIn(place) || (isIn(place - 1) && isIn(place + 1));
  const marked = name.split("").map((character, place) => (isKept(place) ? character : "…"));
  return marked.join("").replace(/…+/g, "…");
}
