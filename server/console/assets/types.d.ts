// The parts of the API's answers that the console reads, for the type checker alone.

/** A number whose digits a double would not keep. */
interface RawNumber {
  rawJSON: string;
}

interface JSON {
  rawJSON(text: string): RawNumber;
  isRawJSON(value: unknown): value is RawNumber;
  parse(text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown): unknown;
}

type Values = Record<string, unknown>;
type Query = Record<string, string | number | boolean | string[] | null | undefined>;
type Child = Node | string | number | false | null | undefined | Child[];

interface Column {
  name: string;
  type: string;
  scd?: number;
  nulls?: string;
  required?: boolean;
  description?: string;
  /** For a previous_ or current_ column: the column that it belongs to. */
  addedFor?: Column;
}

interface Definition {
  name: string;
  key: string[];
  columns: Column[];
  nulls: string;
  hard_deletes: string;
  type1: string;
  order: string;
  max_future: string;
  retain?: string;
  version_ids?: string;
  unknown?: Values;
  new_columns?: string;
  description?: string;
  query?: string;
  target_lag?: string;
  history?: boolean;
  max_versions?: number;
  sources?: string[];
}

interface Counts {
  rows: number;
  keys: number;
  versions: number;
  estimated: boolean;
  earliest: string | null;
  latest: string | null;
  batches: number;
  horizon: string | null;
}

interface Version {
  values: Values;
  version_id: string;
  valid_from: string;
  valid_to: string | null;
  deleted: boolean;
  current?: boolean;
}

interface Arrival {
  time: string | null;
  batch: string;
  tag: string;
  recorded_at: string | null;
}

interface Change extends Arrival {
  op: string;
  time: string;
  effective_at: string;
  sequence: unknown;
  values: Values;
  until?: string;
  batch_kind?: string;
  reverted: boolean;
}

interface Origin extends Arrival {
  column: string;
  value: unknown;
  op?: string;
  until?: string;
  sequence: unknown;
  first_set: Arrival | null;
  valid_from: string;
  valid_to: string | null;
}

interface Batch {
  batch: string;
  kind: string;
  recorded_at: string;
  tag: string;
  changes: number;
  earliest: string | null;
  reverted_by: string;
  caller: string;
}

interface Difference {
  key: unknown[];
  before: Version | null;
  after: Version | null;
  changed_columns: string[];
}

interface Refresh {
  started_at: string;
  duration_seconds: number;
  lag_seconds: number;
  action: string;
  reason: string;
  keys: number;
  written: number;
  error: string;
}

interface Lags {
  mean_lag_seconds: number;
  max_lag_seconds: number;
  within_target: number;
}

interface Replication extends Lags {
  destination: string;
  dimension: string;
  state: string;
  target_lag_seconds?: number;
  lag_seconds: number;
  pending_keys: number;
  running_seconds: number;
  synced_at: string | null;
  error: string;
  retry_at: string | null;
  advice: string;
  total_syncs: number;
  total_failures: number;
  refreshes: Refresh[];
  hours: (Lags & { start: string })[];
}

interface DerivedRefresh extends Omit<Refresh, "lag_seconds" | "written"> {
  versions: number;
}

interface Derived {
  dimension: string;
  state: string;
  target_lag_seconds?: number;
  lag_seconds: number;
  reflected_at: string | null;
  method: string;
  waits_for: string;
  versions: number;
  running_seconds: number;
  error: string;
  refreshes: DerivedRefresh[];
}

interface SourceStatus {
  dimension: string;
  kind: string;
  name: string;
  state: string;
  lag?: number;
  lag_seconds?: number;
  held_log_bytes?: number;
  last_run?: { started_at: string; rows: number; error: string };
  next_run_at?: string;
  dead_letter_topic: string;
  dead_letter_dimension: string;
  advice: string;
  applied: number;
  dead_letters: number;
  last_dead_letter: string;
  error: string;
}

interface Backup {
  target: string;
  state: string;
  lag_seconds: number;
  target_lag_seconds: number;
  base_at: string | null;
  writing_base: boolean;
  shipped_bytes: number;
  error: string;
  advice: string;
}

interface Status {
  statuses: Replication[];
  sources: SourceStatus[];
  scheduled: { waiting: number; next_due: string }[];
  derived: Derived[];
  freshness: { dimension: string; last_batch_at: string | null; latest_batch: string }[];
  backup?: Backup;
}

interface Statement {
  sql: string;
  params?: string[];
  as_of?: string;
  known_at?: string;
  max_rows?: number;
}

interface Result {
  columns: Column[];
  rows: unknown[][];
  truncated: boolean;
}

interface Paged {
  next_page_token: string;
}

/** The answer of each GET under a dimension. */
interface Answers {
  count: Counts;
  rows: Paged & { rows: Version[] };
  history: Paged & { versions: Version[] };
  changes: Paged & { changes: Change[] };
  batches: Paged & { batches: Batch[] };
  diff: Paged & { added: Difference[]; changed: Difference[]; removed: Difference[] };
  explain: { columns: Origin[]; version_id: string; valid_from: string; valid_to: string | null };
  affected: Paged & { differences: (Difference & { from: string; to: string | null })[]; revertible: boolean };
}

/** What a view is asked to show. The signal ends when another has taken its place. */
interface Page {
  query: URLSearchParams;
  signal: AbortSignal;
  cache: import("./cache.js").Cache;
  redraw: () => void;
}

/** A page about one dimension. The version is another whenever its definition or its rows may be. */
interface Visit extends Page {
  all: Definition[];
  dimension: Definition;
  version: string;
}
