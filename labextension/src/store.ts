import { useEffect, useState } from "preact/hooks";

/** A value that components can follow. */
export class Store<T> {
  private listeners = new Set<(value: T) => void>();

  constructor(private current: T) {}

  get value(): T {
    return this.current;
  }

  set(value: T): void {
    this.current = value;
    this.listeners.forEach((listener) => listener(value));
  }

  subscribe(listener: (value: T) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

/** Counts how often the connection to the server has come back. */
export const reconnections = new Store(0);

export function useStore<T>(store: Store<T>): T {
  const [, redraw] = useState({});
  useEffect(() => {
    redraw({}); // it may have changed since the first drawing
    return store.subscribe(() => redraw({}));
  }, [store]);
  return store.value;
}
