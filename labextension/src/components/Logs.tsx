import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Backend } from "../backend";
import { bytes, counted } from "../format";
import type { LogPage, RunView } from "../model";
import { useFullPage } from "./fullPage";
import { useAction, useAnswer } from "./hooks";
import { Check, Note } from "./parts";

const AT_THE_END_PIXELS = 24;

interface Props {
  view: RunView;
  backend: Backend | null;
  replica: string;
  onReplica: (name: string) => void;
}

/** Shows a replica's log, which follows the run until the user scrolls up. */
export function Logs({ view, backend, replica, onReplica }: Props) {
  const [search, setSearch] = useState("");
  const question = JSON.stringify([replica, search]);
  // While the user reads, the text stands still and can grow upwards.
  const [held, setHeld] = useState<{ question: string; page: LogPage } | null>(null);
  const heldPage = held?.question === question ? held.page : null;
  const action = useAction();
  const box = useRef<HTMLPreElement>(null);
  const fromTheEnd = useRef(0);
  const fullPage = useFullPage("the log");

  const size = view.replicas.find(({ name }) => name === replica)?.log_bytes ?? 0;
  // A search reads the whole log, so it is repeated only every two seconds, and at the end.
  const version = search ? [Math.floor(view.elapsed / 2), view.status] : size;
  const latest = useAnswer(
    backend && !heldPage ? () => backend.query("logs", { replica, search }) : null,
    question,
    version,
  );
  const saved = view.log_tail.replica === replica && !search ? view.log_tail : undefined;
  const page = heldPage ?? latest.value ?? saved;

  useLayoutEffect(() => {
    const pre = box.current;
    if (!pre) return;
    const end = pre.scrollHeight - pre.clientHeight;
    pre.scrollTop = heldPage ? end - fromTheEnd.current : end;
  }, [page, heldPage, fullPage.isFull]);

  const follow = (on: boolean) => setHeld(page && !on ? { question, page } : null);
  const onScroll = () => {
    const { scrollHeight, scrollTop, clientHeight } = box.current!;
    fromTheEnd.current = scrollHeight - scrollTop - clientHeight;
    if (!heldPage && fromTheEnd.current > AT_THE_END_PIXELS) follow(false);
  };
  const loadEarlier = async (from: Backend, below: LogPage) => {
    const above = await from.query("logs", { replica, before: below.start });
    // The place where the new lines join the old comes to the middle of the box.
    fromTheEnd.current = box.current!.scrollHeight - box.current!.clientHeight / 2;
    setHeld({ question, page: { ...above, lines: [...above.lines, ...below.lines] } });
  };

  const problem = action.problem ?? latest.problem;
  return (
    <div class="mlt-logs" {...fullPage.frame}>
      <div class="mlt-row">
        <select
          aria-label="Replica"
          value={replica}
          onChange={(e) => onReplica(e.currentTarget.value)}
        >
          {view.replicas.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        {backend && (
          <>
            <input
              type="search"
              class="mlt-grow"
              placeholder="Search the whole log"
              aria-label="Search the log"
              value={search}
              onInput={(event) => setSearch(event.currentTarget.value)}
            />
            {page && page.matches !== null && (
              <span class="mlt-muted" role="status">
                {counted(page.matches, "match", "matches")}
                {page.matches > page.lines.length && `, last ${page.lines.length} shown`}
              </span>
            )}
            <Check label="Follow" value={!heldPage} onChange={follow} />
            {!!page?.start && (
              <button
                class="mlt-button"
                disabled={action.busy}
                onClick={() => action.run(() => loadEarlier(backend, page))}
              >
                Earlier lines
              </button>
            )}
            <button
              class="mlt-button"
              onClick={() => action.run(() => backend.download({ replica }))}
            >
              Download ({bytes(size)})
            </button>
          </>
        )}
        {fullPage.button}
      </div>
      {problem && <Note problem={problem} fatal />}
      <pre
        class="mlt-log"
        ref={box}
        role="group"
        tabIndex={0}
        aria-label={`Log of ${replica}`}
        onScroll={onScroll}
      >
        {page?.lines.length ? (
          page.lines.join("\n")
        ) : (
          <span class="mlt-muted">{emptyText(page, backend, search)}</span>
        )}
      </pre>
    </div>
  );
}

function emptyText(page: LogPage | undefined, backend: Backend | null, search: string): string {
  if (!page) return backend ? "Loading…" : "This log was not saved with the notebook.";
  return search ? "No line matches." : "Nothing printed.";
}
