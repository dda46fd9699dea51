// Generated from model.py and trial_filter.py in jupyter_mltrain/views,
// by tests/unit/test_front_end_types.py.

export interface Finding {
  code: string;
  message: string;
  hint: string;
}

export interface Progress {
  epoch: number;
  epochs: number;
  step: number | null;
  steps: number | null;
  fraction: number;
  seconds_left: number | null;
}

export interface Shares {
  input: number;
  compute: number;
  exchange: number;
}

export interface Failure {
  code: string;
  message: string;
  hint: string;
  replica: string;
  traceback: string;
}

export interface Curve {
  name: string;
  steps: number[];
  values: (number | null)[];
  count: number;
  last: string;
  chart: string | null;
  is_held_out: boolean;
  aligned_steps: number[] | null;
  epochs: number[] | null;
  epochs_counted_by: string | null;
  seconds: number[] | null;
  means: (number | null)[] | null;
}

export interface Gauge {
  name: string;
  text: string;
  fraction: number | null;
}

export type Status =
  | "Pending"
  | "Running"
  | "Succeeded"
  | "Failed"
  | "Stopped"
  | "Skipped"
  | "Pruned";

export interface ReplicaView {
  name: string;
  role: string;
  status: Status;
  restarts: number;
  reason: string;
  node: string;
  gpus: string[];
  devices: string;
  speed: string;
  shares: Shares | null;
  log_bytes: number;
  gauges: Gauge[] | null;
}

export interface ArtifactView {
  name: string;
  kind: string;
  replica: string;
  time: number;
  count: number | null;
}

export interface ImageSeries {
  steps: number[];
  total: number;
  images: Record<string, string>;
}

export interface ProvenanceView {
  code: string;
  commit: string;
  packages: Record<string, string>;
  data: Record<string, string>;
  gaps: string[];
}

export interface LogPage {
  replica: string;
  lines: string[];
  start: number;
  matches: number | null;
}

export interface RunSummary {
  name: string;
  job: string;
  status: Status | null;
  created: number;
  finished: number | null;
  fraction: number | null;
  headline: string;
  notebook: string | null;
  engine: string;
  is_own: boolean;
  tags: string[];
  size: number | null;
  description: string | null;
  schedule: string | null;
}

export interface RunColumn {
  name: string;
  group: string;
  varies: boolean;
  is_asked_for: boolean;
  has_text: boolean;
}

export interface RunTableRow {
  summary: RunSummary;
  kind: string;
  seconds: number;
  cells: Record<string, string>;
}

export interface RunTablePage {
  columns: RunColumn[];
  rows: RunTableRow[];
  start: number;
  count: number;
  total: number;
  note: string;
}

export interface ComparedRun {
  parameters: Record<string, string>;
  metrics: Record<string, string>;
  tags: string[];
  parts: Record<string, string>;
}

export interface TrialRow {
  key: string;
  number: number;
  status: Status;
  value: number | null;
  params: Record<string, string>;
  reason: string;
  seconds: number | null;
  revision: number;
  fields: Record<string, string>;
  text: string;
}

export interface TrialPage {
  rows: TrialRow[];
  revision: number;
}

export interface DimensionView {
  name: string;
  bounds: number[];
  log: boolean;
  choices: string[];
  has_text: boolean;
}

export interface SearchView {
  metric: string;
  maximizes: boolean;
  dimensions: DimensionView[];
  progress: string;
  fraction: number;
  count: number;
  best: TrialRow | null;
  best_code: string;
  importance: Record<string, number>;
  rows: TrialRow[];
  curves: Record<string, Curve[]>;
  revision: number;
}

export interface NodeDetails {
  after: string[];
  reason: string;
  cache: string;
  started: number | null;
  finished: number | null;
  inputs: Record<string, string>;
  outputs: Record<string, string>;
}

export interface NodeView {
  key: string;
  title: string;
  kind: string;
  status: Status;
  note: string;
  place: number[];
  is_cached: boolean;
  has_run: boolean;
  parent: string | null;
  details: NodeDetails | null;
  when: string | null;
}

export interface ArrowView {
  start: string;
  end: string;
  path: string;
  tip: number[];
}

export interface PipelineView {
  progress: string;
  fraction: number;
  nodes: NodeView[];
  arrows: ArrowView[];
  size: number[];
  node_size: number[];
  left_out: number;
  arrows_left_out: number;
}

export interface ScheduleView {
  name: string;
  cron: string;
  timezone: string;
  engine: string;
  is_paused: boolean;
  next: string;
  missed: number;
  note: string;
}

export interface RunView {
  name: string;
  job: string;
  kind: string;
  engine: string;
  status: Status;
  reason: string;
  created: number;
  started: number | null;
  finished: number | null;
  elapsed: number;
  parameters: Record<string, string>;
  options: Record<string, string>;
  notebook: string | null;
  notebook_parameters: Record<string, string>;
  cloned_from: string | null;
  replicas: ReplicaView[];
  split: string;
  progress: Progress | null;
  curves: Curve[];
  findings: Finding[];
  failure: Failure | null;
  artifacts: ArtifactView[];
  log_tail: LogPage;
  search: SearchView | null;
  trial_of: string | null;
  pipeline: PipelineView | null;
  description: string | null;
  schedule: string | null;
  resumed_from: string | null;
  can_resume: boolean;
  metrics_left_out: number;
  artifacts_left_out: number;
  other_failures: Failure[];
}

export interface ArtifactContent {
  kind: string;
  size: number;
  filename: string;
  data: unknown;
}

export interface Problem {
  code: string;
  message: string;
  hint: string;
}

export interface NotebookForm {
  name: string;
  parameters: Record<string, string>;
  targets: string[];
}

export interface DoctorFinding {
  severity: string;
  code: string;
  message: string;
  hint: string;
  evidence: string;
  fixable: boolean;
}

export interface DoctorReport {
  subject: string;
  ok: boolean;
  summary: string;
  findings: DoctorFinding[];
  fixed: string | null;
}

export interface Push {
  views: Record<string, RunView>;
  problems: Record<string, Problem>;
  summaries: RunSummary[];
  removed: string[];
  is_whole_list: boolean;
}

export interface Grammar {
  rewrites: string[][];
  term: string;
  condition: string;
  quoted: string;
  number: string;
  padded: string;
  amount: string;
  date: string;
  four_digits: string;
  decimal_comma: string;
  units: Record<string, number>;
  operators: Record<string, number[]>;
  headings: Record<string, string>;
  ignored_words: string[];
  unsupported_words: string[];
  item_separator: string;
  problems: Record<string, string>;
}

// prettier-ignore
export const TRIAL_FILTER: Grammar = {
  rewrites: [["[\u2018\u2019]", "'"], ["[\u201c\u201d\u201e]", "\""], ["[\u2013\u2212]", "-"], ["\u2264|=<", "<="], ["\u2265|=>", ">="], ["\u2260|<>", "!="], ["[\u2605\u25cb\u25cf\u2713\u2717\u25a0\u21b7\u2702]|&&", " "], ["(?<=[0-9]) (?=[kKMGT]?B\\b)", ""], ["(?<=[0-9][hm]) (?=[0-9]{2}[ms]\\b)", ""], ["(?<=-[0-9]{2}-[0-9]{2}) (?=[0-9]{2}:)", "T"]],
  term: "(?:'[^']*'|\"[^\"]*\\\"|[(\\[{](?:[^()\\[\\]{}]|[(\\[{][^()\\[\\]{}]*[)\\]}])*[)\\]}]|\\s*(?:<=|>=|!=|==|<|>|=)\\s*|(?<=[0-9]),(?=[0-9])|[^\\s,;])+",
  condition: "^('[^']*'|\"[^\"]*\\\"|[^<>=!'\"]+?)\\s*(<=|>=|!=|==|<|>|=)\\s*(\\S.*)$",
  quoted: "^(?:'[^']*'|\"[^\"]*\\\")$",
  number: "^[+-]?(inf|([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(e[+-]?[0-9]+)?)$",
  padded: "^(0[0-9]+|[0-9]+\\.[0-9]+0)$",
  amount: "([0-9]+(?:\\.([0-9]+))?)(kb|mb|gb|tb|b|s|m|h|d|w)",
  date: "^[0-9]{4}-[0-9]{2}(-[0-9]{2}(t[0-9]{2}(:[0-9]{2}){0,2})?)?$",
  four_digits: "^[^e]*[1-9](\\.?[0-9]){3}",
  decimal_comma: "^[+-]?[0-9.]+,[0-9]",
  units: {"kb": 1000.0, "mb": 1000000.0, "gb": 1000000000.0, "tb": 1000000000000.0, "b": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800},
  operators: {"<=": [-1, 0], ">=": [0, 1], "!=": [-1, 1], "==": [0], "<": [-1], ">": [1], "=": [0]},
  headings: {"time": "seconds", "tag": "tags"},
  ignored_words: ["and", "&"],
  unsupported_words: ["or", "not", "|", "||"],
  item_separator: "\u001f",
  problems: {"column": "There is no column `{}`.", "incomplete": "`{}` is not a whole condition, such as `lr<0.01`.", "comma": "`{}` has a comma. Write a number with a point, such as 0.3 or 1000.", "unsupported": "A filter has no `{}`. All its terms must hold, and `!=` excludes a value.", "number": "`{}` is not a number, and the column's values are.", "date": "`{}` is not a date, such as 2026-03-01, and the column's values are.", "text": "The column holds text, which cannot be compared with `{}`.", "no-match": "Nothing matches `{}`."},
};
