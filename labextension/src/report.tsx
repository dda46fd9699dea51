// The job view in the file that `mltrain report` writes. Everything it shows is in that file.
import { Refusal, save, type Answers, type Arguments, type Backend } from "./backend";
import { Config, JobCard } from "./components/Job";
import { PlotlySource } from "./components/Plot";
import type { ArtifactContent, LogPage, Problem, RunView } from "./model";
import { mount } from "./mount";

interface Report {
  view: RunView;
  logs: Record<string, LogPage>;
  artifacts: {
    name: string;
    content?: ArtifactContent;
    file?: { url: string; filename: string };
    problem?: Problem;
  }[];
  plotly: string;
}

function backendOf({ view, logs, artifacts }: Report): Backend {
  function part<Key extends "content" | "file">(name: unknown, key: Key) {
    const artifact = artifacts.find((each) => each.name === name)!;
    if (!artifact[key]) throw new Refusal(artifact.problem!);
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
    artifact: ({ name }) => part(name, "content"),
  };
  function download(args: Arguments): void {
    if ("artifact" in args) {
      const { url, filename } = part(args.artifact, "file");
      save(url, filename);
    } else {
      const text = new Blob([log(args).lines.join("\n")]);
      save(URL.createObjectURL(text), `${view.name}-${args.replica}.log`);
    }
  }
  return {
    query: (what, args) => Promise.resolve(args).then(answers[what]),
    download: (args) => Promise.resolve(args).then(download),
  };
}

export function show(report: Report, host: HTMLElement): void {
  host.replaceChildren();
  host.classList.add("mlt-report");
  mount(
    <PlotlySource.Provider value={() => Promise.resolve(report.plotly)}>
      <JobCard view={report.view} backend={backendOf(report)} />
      <Config view={report.view} isLive={false} />
    </PlotlySource.Provider>,
    host,
  );
}
