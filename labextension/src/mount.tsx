import { Component, render, type ComponentChildren } from "preact";
import { keepFocus } from "./components/focus";
import { styles } from "./styles";

const STYLE_ID = "mltrain-styles";

/** Catches errors of drawing: a saved output can hold anything, and must not break its notebook. */
class Boundary extends Component<{ children: ComponentChildren }, { broken: boolean }> {
  static override getDerivedStateFromError = () => ({ broken: true });

  override componentDidCatch(error: unknown) {
    console.error("jupyter-mltrain could not draw a view.", error);
  }

  render() {
    return this.state.broken ? (
      <p role="alert">This view cannot be drawn: its data is damaged, or from a newer version.</p>
    ) : (
      this.props.children
    );
  }
}

/** Draws into an element, and gives the page our styles if it lacks them. */
export function mount(content: ComponentChildren, host: HTMLElement): void {
  if (!document.getElementById(STYLE_ID)) {
    const style = document.createElement("style");
    style.id = STYLE_ID;
    style.textContent = styles;
    document.head.append(style);
  }
  host.classList.add("mlt", "mathjax_ignore", "tex2jax_ignore");
  host.addEventListener("focusin", keepFocus);
  render(<Boundary>{content}</Boundary>, host);
}

export function unmount(host: HTMLElement): void {
  render(null, host);
}
