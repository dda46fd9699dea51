// Keeps the keyboard's place when what has the focus goes away.

/**
 * Handles `focusin` in a view. If the control then goes or is disabled, the focus moves to its row,
 * a neighbouring row or what is left around it, and not to the top of the page. A control that is
 * only moved, as when rows change places, keeps it.
 */
export function keepFocus({ target, currentTarget }: FocusEvent): void {
  const control = target as HTMLElement;
  const host = currentTarget as HTMLElement;
  const row = control.closest("li, tr");
  const rows = [row, row?.nextElementSibling, row?.previousElementSibling];
  const ancestors: HTMLElement[] = [];
  for (let each = control.parentElement; each && host.contains(each); each = each.parentElement) {
    ancestors.push(each);
  }

  const observer = new MutationObserver((changes) => {
    if (![document.body, control].includes(document.activeElement as HTMLElement)) return;
    if (control.isConnected && !control.matches(":disabled")) {
      const moved = changes.flatMap(({ removedNodes }) => [...removedNodes]);
      if (moved.some((node) => node.contains(control))) control.focus({ preventScroll: true });
      return;
    }
    const rowLeft = rows.find((each) => each?.isConnected && host.contains(each));
    const next =
      rowLeft?.querySelector<HTMLElement>("button:enabled") ??
      ancestors.find((each) => each.isConnected);
    if (next && next.tabIndex < 0) next.tabIndex = -1;
    next?.focus({ preventScroll: true });
  });
  observer.observe(host, { subtree: true, childList: true, attributeFilter: ["disabled"] });

  const movedOn = new AbortController();
  movedOn.signal.onabort = () => observer.disconnect();
  for (const type of ["focusin", "pointerdown"]) {
    const onEvent = (event: Event) => {
      if (!control.contains(event.target as Node) || type === "focusin") movedOn.abort();
    };
    document.addEventListener(type, onEvent, { capture: true, signal: movedOn.signal });
  }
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
