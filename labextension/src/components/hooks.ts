// The hooks with which components ask for data, act, and keep time.
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { problemOf, Refusal, type Backend } from "../backend";
import type { Problem } from "../model";
import { reconnections } from "../store";

const RETRY_MILLISECONDS = 2000;
const REFRESH_MILLISECONDS = 500;

/** Runs something that the user asked for, and keeps what went wrong. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; problem?: Problem }>({ busy: false });
  const run = (action: () => Promise<unknown>) => {
    setState({ busy: true });
    action().then(
      () => setState({ busy: false }),
      (error) => setState({ busy: false, problem: problemOf(error) }),
    );
  };
  // A problem without a code is one of the connection.
  const isOffline = state.problem?.code === "";
  useEffect(() => {
    if (isOffline) return reconnections.subscribe(() => setState({ busy: false }));
  }, [isOffline]);
  return { ...state, run };
}

/**
 * Returns the answer to `question`, and asks again whenever `version` changes. One request is out
 * at a time, so a fast stream of changes neither piles up requests nor starves the view.
 */
export function useAnswer<T>(ask: (() => Promise<T>) | null, question: string, version?: unknown) {
  const [state, setState] = useState<{ question?: string; value?: T; problem?: Problem }>({});
  const [finished, setFinished] = useState(0); // changes whenever another request may go out
  const request = useRef({ isOut: false, key: "" }).current;
  const key = ask ? JSON.stringify([question, version]) : "";
  useEffect(() => {
    if (!ask || request.isOut || request.key === key) return;
    request.isOut = true;
    request.key = key;
    void ask()
      .then(
        (value) => setState({ question, value }),
        (error) => {
          setState({ question, problem: problemOf(error) });
          if (error instanceof Refusal) return;
          setTimeout(() => {
            request.key = ""; // the connection may be back
            setFinished((count) => count + 1);
          }, RETRY_MILLISECONDS);
        },
      )
      .then(() => {
        request.isOut = false;
        setFinished((count) => count + 1);
      });
  }, [key, finished]);
  return state.question === question ? state : {};
}

/** Redraws every so many milliseconds, if any are given. */
export function useTicks(milliseconds: number | null): void {
  const [, redraw] = useState({});
  useEffect(() => {
    if (milliseconds === null) return;
    const timer = setInterval(() => redraw({}), milliseconds);
    return () => clearInterval(timer);
  }, [milliseconds]);
}

/** Returns the view of a trial or a step, and keeps it current while that is active. */
export function usePart(parent: Backend | null, name: string | null, isActive: boolean) {
  const backend = useMemo(() => (parent && name ? parent.part(name) : null), [parent, name]);
  useTicks(isActive ? REFRESH_MILLISECONDS : null);
  const tick = isActive ? Math.floor(Date.now() / REFRESH_MILLISECONDS) : null;
  const ask = backend ? () => backend.view() : null;
  const { value: view, problem } = useAnswer(ask, name ?? "", tick);
  return { view, problem, backend };
}
