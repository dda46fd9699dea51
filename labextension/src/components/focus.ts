// Keeps the keyboard's place when what has the focus goes away.
import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

/**
 * Keeps the focus from being lost when a drawing removes or moves the element in `scope` that has
 * it. `successor` is given that element, and returns the one to have the focus now.
 */
export function useKeptFocus(
  scope: RefObject<Element | null>,
  successor: (former: HTMLElement) => HTMLElement | null | undefined,
): void {
  const former = document.activeElement as HTMLElement | null;
  const wasInside = scope.current?.contains(former);
  useLayoutEffect(() => {
    const isLost = wasInside && document.activeElement === document.body;
    if (isLost) (former!.isConnected ? former : successor(former!))?.focus({ preventScroll: true });
  });
}

/** Returns the attributes with which Escape closes a part, and nothing around it. */
export function closingOnEscape(close: (() => void) | null) {
  return {
    "data-closes-on-escape": !!close || undefined,
    onKeyDown: (event: KeyboardEvent) => {
      const field = event.target as HTMLInputElement;
      const clearsASearch = field.type === "search" && field.value;
      if (event.key !== "Escape" || !close || clearsASearch) return;
      event.stopPropagation();
      close();
    },
  };
}
