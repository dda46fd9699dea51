import { useLayoutEffect, useRef, useState } from "preact/hooks";

const GROW = "M9.5 2.5h4v4m0-4L9 7M6.5 13.5h-4v-4m0 4L7 9";
const SHRINK = "M13 7H9V3m0 4l4.5-4.5M3 9h4v4m0-4l-4.5 4.5";

/**
 * Lets an element fill the page: spread `frame` on it, and put `button` inside it.
 *
 * The element becomes a popover where it is. So it keeps its state, and no ancestor clips it.
 */
export function useFullPage<Frame extends HTMLElement = HTMLDivElement>(label: string) {
  const [isFull, setFull] = useState(false);
  const ref = useRef<Frame>(null);

  useLayoutEffect(() => {
    const element = ref.current;
    if (!isFull || !element) return;
    element.popover = "manual";
    element.showPopover();
    const closeOnEscape = (event: KeyboardEvent) => {
      const hasInnerPage = element.querySelector("[data-full-page]");
      const innerPart = (event.target as Element).closest("[data-closes-on-escape]");
      if (event.key !== "Escape" || hasInnerPage || element.contains(innerPart)) return;
      event.stopPropagation(); // Jupyter and the step panel have their own uses for the key
      setFull(false);
      element.querySelector<HTMLElement>('.mlt-fill[aria-expanded="true"]')?.focus();
    };
    // What it covers must not have the focus unseen.
    const closeOnLeaving = ({ target }: FocusEvent) => {
      const isAround = (target as Node).contains(element);
      if (!isAround && !element.contains(target as Node)) setFull(false);
    };
    window.addEventListener("keydown", closeOnEscape, true);
    window.addEventListener("focusin", closeOnLeaving);
    return () => {
      window.removeEventListener("keydown", closeOnEscape, true);
      window.removeEventListener("focusin", closeOnLeaving);
      element.popover = null;
    };
  }, [isFull]);

  const action = isFull ? "Leave the full page" : "Fill the page";
  const button = (
    <button
      class="mlt-fill"
      title={isFull ? `${action} (Escape)` : action}
      aria-label={isFull ? action : `${action} with ${label}`}
      aria-expanded={isFull}
      onClick={() => setFull(!isFull)}
    >
      <svg viewBox="0 0 16 16" aria-hidden="true">
        <path d={isFull ? SHRINK : GROW} />
      </svg>
    </button>
  );
  return { isFull, button, frame: { ref, "data-full-page": isFull || undefined } };
}
