// A run's view in the file that `mltrain report` writes. Everything it shows is in that file.
import {
  Refusal,
  save,
  textOfDataUrl,
  type Answers,
  type Arguments,
  type Backend,
} from "./backend";
import { Config, RunCard } from "./components/Run";
import { PlotlySource } from "./components/Plot";
import type { ArtifactContent, LogPage, Problem, RunView } from "./model";
import { mount } from "./mount";

interface Download {
  url: string;
  filename: string;
}

interface Run {
  view: RunView;
  logs: Record<string, LogPage>;
  artifacts: {
    name: string;
    content?: ArtifactContent;
    file?: Download;
    problem?: Problem;
  }[];
  search?: {
    page: Answers["trials"];
    curves: Answers["trial-curves"];
    csv: Download;
    trials: Record<string, Run>;
  };
  steps?: Record<string, Run>;
}

const LEFT_OUT = {
  code: "",
  message: "This report has only the first steps, the leading trials and the best one's artifacts.",
  hint: "`mltrain report` takes the name of a trial or a step too.",
};
const refuse = () => Promise.reject(new Refusal(LEFT_OUT));
const ABSENT: Backend = {
  query: refuse,
  download: refuse,
  trialsCsv: refuse,
  view: refuse,
  part: () => ABSENT,
};

/** Returns a backend that answers from the report's own data. */
function backendOf({ view, logs, artifacts, search, steps }: Run): Backend {
  function ofArtifact<Key extends "content" | "file">(name: unknown, key: Key) {
    const artifact = artifacts.find((each) => each.name === name);
    if (!artifact?.[key]) throw new Refusal(artifact?.problem ?? LEFT_OUT);
    return artifact[key];
  }
  function log({ replica, search }: Arguments): LogPage {
    const page = logs[replica!]!;
    const words = String(search ?? "").toLowerCase();
    const lines = page.lines.filter((line) => line.toLowerCase().includes(words));
    if (page.start && !words) lines.unshift("[Earlier lines are not in this report.]");
    return { ...page, lines, start: 0, matches: words ? lines.length : null };
  }
  const answers: { [What in keyof Answers]: (args: Arguments) => Answers[What] } = {
    logs: log,
    curves: () => view.curves,
    artifact: ({ name }) => ofArtifact(name, "content"),
    stacks: () => ({}),
    provenance: () => ({ code: "", commit: "", packages: {}, data: {}, gaps: [] }),
    "code-changes": () => [],
    "data-changes": () => [],
    trials: () => search!.page,
    "trial-curves": () => search!.curves,
  };
  function download(args: Arguments): void {
    if ("trials" in args) {
      save(search!.csv.url, search!.csv.filename);
    } else if ("artifact" in args) {
      const { url, filename } = ofArtifact(args.artifact, "file");
      save(url, filename);
    } else {
      const text = new Blob([log(args).lines.join("\n")]);
      save(URL.createObjectURL(text), `${view.name}-${args.replica}.log`);
    }
  }
  return {
    query: (what, args) => Promise.resolve(args).then(answers[what]),
    download: (args) => Promise.resolve(args).then(download),
    trialsCsv: () => Promise.resolve(textOfDataUrl(search!.csv.url)),
    view: () => Promise.resolve(view),
    part: (name) => {
      const run = (search?.trials ?? steps)?.[name];
      return run ? backendOf(run) : ABSENT;
    },
  };
}

export function show(report: Run & { plotly: string }, host: HTMLElement): void {
  host.replaceChildren();
  host.classList.add("mlt-report");
  mount(
    <PlotlySource.Provider value={() => Promise.resolve(report.plotly)}>
      <RunCard view={report.view} backend={backendOf(report)} />
      {!report.view.pipeline && <Config view={report.view} isLive={false} />}
    </PlotlySource.Provider>,
    host,
  );
}
