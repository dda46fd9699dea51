// A run's view in a widget. It asks its kernel for what the server would otherwise give.
import { useMemo } from "preact/hooks";
import { RunCard } from "./components/Run";
import { Note } from "./components/parts";
import { PlotlySource } from "./components/Plot";
import type { Problem } from "./model";
import { mount, unmount } from "./mount";
import { useStore } from "./store";
import { Connection } from "./widget/Connection";
import type { Model } from "./widget/kernel";

const silence = (name: string): Problem => ({
  code: "",
  message: "The kernel does not answer, so this is how the run was last seen.",
  hint:
    "A restart does not affect the run. After one, `%load_ext jupyter_mltrain` and " +
    `\`%mltrain attach ${name}\` show it again.`,
});

function Widget({ connection }: { connection: Connection }) {
  const { view, problem, isSilent } = useStore(connection.state);
  const backend = useMemo(() => connection.backend(), []);
  const plotly = useMemo(() => () => connection.request<string>({ what: "plotly" }), []);
  if (!view) return problem ? <Note problem={problem} fatal /> : null;
  const notice = problem ?? (isSilent ? silence(view.name) : null);
  return (
    <PlotlySource.Provider value={plotly}>
      <RunCard
        view={view}
        backend={notice ? null : backend}
        notice={notice && <Note problem={notice} />}
      />
    </PlotlySource.Provider>
  );
}

/** Puts the view in the place of what `host` shows, once it has come. Returns what ends it. */
export async function show(model: Model, host: HTMLElement): Promise<() => void> {
  const connection = new Connection(model);
  await connection.follow();
  host.replaceChildren();
  host.hidden = false;
  mount(<Widget connection={connection} />, host);
  return () => {
    connection.close();
    unmount(host);
  };
}
