// Applies what jupyter_mltrain/display/patches.py makes.
type Changes = Record<string, Patch>;
export type Patch =
  | { value: unknown }
  | { changes: Changes; keys?: string[] }
  | { changes: Changes; kept: number; added: unknown[] };

/** Returns the new value. It shares all that has not changed with the old one. */
export function patched(old: unknown, patch: Patch): unknown {
  if ("value" in patch) return patch.value;
  const entry = (key: string | number) => {
    const before = (old as Record<string, unknown>)[key];
    return Object.hasOwn(patch.changes, key) ? patched(before, patch.changes[key]!) : before;
  };
  if ("kept" in patch) {
    return Array.from({ length: patch.kept }, (_, index) => entry(index)).concat(patch.added);
  }
  const keys = patch.keys ?? Object.keys(old as object);
  return Object.fromEntries(keys.map((key) => [key, entry(key)]));
}
