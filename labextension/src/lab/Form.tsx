// The frame and the fields that all forms share.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../components/hooks";
import { Note } from "../components/parts";
import type { Problem } from "../model";

type Texts = Record<string, string>;

export interface Edits {
  /** What the fields start with. */
  initial: Texts;
  values: Texts;
  /** Only this is sent, so a masked credential keeps its real value. */
  changed: Texts;
  set: (name: string, text: string) => void;
}

/** Keeps what the user types over `initial`, which may change meanwhile. */
export function useEdits(initial: Texts): Edits {
  const [typed, setTyped] = useState<Texts>({});
  const changed = Object.fromEntries(
    Object.entries(typed).filter(
      ([name, text]) => Object.hasOwn(initial, name) && text !== initial[name],
    ),
  );
  const set = (name: string, text: string) => setTyped((others) => ({ ...others, [name]: text }));
  return { initial, values: { ...initial, ...changed }, changed, set };
}

interface FormProps {
  label: string;
  submitLabel?: string;
  onSubmit: () => Promise<unknown>;
  onClose: () => void;
  children: ComponentChildren;
}

export function Form({ label, submitLabel = "Start", onSubmit, onClose, children }: FormProps) {
  const action = useAction();
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    const element = form.current!;
    element.querySelector<HTMLElement>("input, textarea")?.focus();
    return () => {
      if (element.contains(document.activeElement)) opener?.focus();
    };
  }, []);
  return (
    <form
      class="mlt-form"
      ref={form}
      aria-label={label}
      onKeyDown={(event) => {
        if (event.key === "Escape") onClose();
      }}
      onSubmit={(event) => {
        event.preventDefault();
        if (!action.busy) action.run(onSubmit);
      }}
    >
      {children}
      {action.problem && <Note problem={withLabels(action.problem, form.current)} fatal />}
      <p class="mlt-row">
        <button class="mlt-button mlt-primary" disabled={action.busy}>
          {submitLabel}
          {action.busy && "…"}
        </button>
        <button class="mlt-button" type="button" onClick={onClose}>
          Cancel
        </button>
      </p>
    </form>
  );
}

/** Returns a problem that names the form's fields, where the command line's would name flags. */
function withLabels(problem: Problem, form: HTMLFormElement | null): Problem {
  const reworded = (text: string) =>
    text.replace(/`--([a-z-]+)(?:[ =]([^`]+))?`/g, (flag, option: string, value?: string) => {
      const label = form?.querySelector(`[data-option="${option}"]`)?.textContent;
      if (!label) return flag;
      return value ? `“${label}” = ${value}` : `“${label}”`;
    });
  return { ...problem, message: reworded(problem.message), hint: reworded(problem.hint) };
}

interface FieldProps {
  edits: Edits;
  /** Its key in `edits`, which is also the option that it stands for. */
  name: string;
  label: string;
  placeholder?: string;
  required?: boolean;
}

export function Field({ edits, name, label, placeholder, required }: FieldProps) {
  return (
    <label>
      <span data-option={name}>{label}</span>
      <input
        value={edits.values[name]}
        placeholder={placeholder}
        required={required}
        pattern={required ? ".*\\S.*" : undefined}
        onInput={(event) => edits.set(name, event.currentTarget.value)}
      />
    </label>
  );
}

/** Shows a field for each parameter. `whenBlank` explains those that start with no text. */
export function Parameters({ edits, whenBlank }: { edits: Edits; whenBlank?: string }) {
  return (
    <>
      {Object.entries(edits.initial).map(([name, initial]) => {
        const Input = (initial.includes("\n") ? "textarea" : "input") as "input";
        return (
          <label key={name} data-changed={Object.hasOwn(edits.changed, name)}>
            <code>{name}</code>
            <Input
              value={edits.values[name]}
              placeholder={initial ? undefined : whenBlank}
              onInput={(event) => edits.set(name, event.currentTarget.value)}
            />
          </label>
        );
      })}
    </>
  );
}

interface ChoiceProps extends Pick<FieldProps, "edits" | "name" | "label"> {
  /** The text of each choice, by its value. */
  choices: Texts;
}

export function Choice({ edits, name, label, choices }: ChoiceProps) {
  return (
    <label>
      <span data-option={name}>{label}</span>
      <select
        aria-label={label}
        value={edits.values[name]}
        onChange={(event) => edits.set(name, event.currentTarget.value)}
      >
        {Object.entries(choices).map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}
