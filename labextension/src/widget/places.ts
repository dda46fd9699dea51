// Keeps a cell's view on the page while the front end replaces the elements around it.

const LOOK_MILLISECONDS = 1000;
const MOST_SCROLLED = 20;

/** Returns a function that moves `host`, and restores the focus and scrolling that this loses. */
export function movable(host: HTMLElement): (place: Element) => void {
  const scrolled = new Map<Element, [left: number, top: number]>();
  let focused: HTMLElement | null = null;
  let isMoving = false;
  const onScroll = ({ target }: Event) => {
    const box = target as Element;
    if (scrolled.size > MOST_SCROLLED) scrolled.clear();
    if (box.isConnected) scrolled.set(box, [box.scrollLeft, box.scrollTop]);
  };
  host.addEventListener("scroll", onScroll, { capture: true });
  host.addEventListener("focusin", ({ target }) => (focused = target as HTMLElement));
  host.addEventListener("focusout", () =>
    setTimeout(() => {
      const hasUserLeft = host.isConnected && !isMoving && !host.contains(document.activeElement);
      if (hasUserLeft) focused = null;
    }),
  );
  // A widget is rendered before it is put on the page. The observer tells when it has a size there.
  const arrival = new ResizeObserver(() => host.isConnected && restore());
  const restore = () => {
    isMoving = false;
    arrival.disconnect();
    for (const [box, [left, top]] of scrolled) box.scrollTo(left, top);
    if (document.activeElement === document.body) focused?.focus({ preventScroll: true });
  };
  return (place) => {
    isMoving = true;
    place.append(host);
    if (place.isConnected) restore();
    else arrival.observe(host);
  };
}

/**
 * Puts `host` in the place of the HTML output that has the class `marker`, whenever that is on the
 * page and `host` is not. The output's frame outlasts its updates. Returns what ends this.
 */
export function coverOutput(marker: string, host: HTMLElement, moveTo: (place: Element) => void) {
  let observed: Element | null = null;
  const observer = new MutationObserver(look);
  function look() {
    if (!host.isConnected) {
      const frame = document.querySelector(`.${marker}`)?.closest(".jp-OutputArea-child");
      if (!frame) return;
      host.classList.add("jp-OutputArea-output"); // job.css then hides the HTML
      // Until the kernel has answered, the output's own HTML is the newer one.
      host.hidden = !host.classList.contains("mlt");
      moveTo(frame);
    }
    const outputs = host.closest(".jp-OutputArea");
    if (outputs && outputs !== observed)
      observer.observe(outputs, { childList: true, subtree: true });
    observed = outputs;
  }
  // The timer finds the output after a reload, or when a long notebook gets round to drawing it.
  const timer = setInterval(look, LOOK_MILLISECONDS);
  const arrival = new ResizeObserver(look); // it tells when `host` comes on the page, or leaves it
  arrival.observe(host);
  return () => {
    clearInterval(timer);
    observer.disconnect();
    arrival.disconnect();
  };
}
