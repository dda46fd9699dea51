import { Store } from "../store";

export interface Choices {
  filter: string;
  /** Empty for the newest run first. */
  sort: string;
  reverse: boolean;
  /** The columns that the user has shown or hidden. */
  columns: Record<string, boolean>;
}

const KEY = "mltrain:table";
const AT_FIRST: Choices = { filter: "", sort: "", reverse: false, columns: {} };

/** How the user has set up the table of runs. The browser keeps it for all its tabs. */
export class TableChoices extends Store<Choices> {
  constructor() {
    super({ ...AT_FIRST, ...stored() });
  }

  change(changes: Partial<Choices>): void {
    this.set({ ...this.value, ...changes });
    try {
      localStorage.setItem(KEY, JSON.stringify(this.value));
    } catch {
      // The browser keeps nothing, so the choices last until a reload.
    }
  }
}

function stored(): Partial<Choices> {
  try {
    return JSON.parse(localStorage.getItem(KEY) ?? "{}") as Partial<Choices>;
  } catch {
    return {};
  }
}
