// The API's answers, as far as the console reads them. Only the type checker reads this file.

export type Data = Record<string, unknown>;

/** An error or a warning, with its position in the text if it has one. */
export interface Diagnostic {
  cause: string;
  line?: number;
  column?: number;
  help?: string;
}

/** A statement, as `GET /v1/statements` lists it. */
export interface Summary {
  name: string;
  kind: string;
  status: string;
  reason?: string;
  owner?: string;
}

export interface Listing {
  statements: Summary[];
  next: string | null;
  total: number;
}

/** The answer to `GET /v1/statements/{name}`. */
export interface StatementDetail extends Summary {
  text: string;
  columns: { name: string; is_row_time: boolean }[];
  reads: string[];
  key: string[];
  may_change: boolean;
  time_mark: string | null;
  held_up_by: string | null;
  time?: StreamTime;
  catch_up?: { phase: string; read: number; total: number; failure: string | null };
  counts: { rows: number | null; partial_matches: number | null; dead_letters: number; late: number; readers: number };
  webhook?: { delivered: number; failure: string | null };
}

/** What has been learned of a stream's time, and what holds it back. */
export interface StreamTime {
  lateness_seconds: number;
  lateness_is_learned: boolean;
  idle_seconds: number | null;
  idle_is_learned: boolean;
  delay_seconds: number | null;
  clock_ahead_seconds: number | null;
  clock_ahead_partition: number | null;
  is_history: boolean;
  is_complete: boolean;
  behind_seconds: number | null;
  waits_for: { text: string } | null;
}

/** The answer to a publish request. */
export interface Published {
  accepted: number;
  late?: number;
  errors: Diagnostic[];
  warnings?: string[];
}

/** The answer to `POST /v1/statements`. */
export interface Created {
  statements: { name: string; kind: string; outcome: string }[];
  warnings: Diagnostic[];
  streams?: string[];
}

export interface Lineage {
  events: { step: string; stream: string; time: string; probability: number; data: Data | null }[];
  partial: boolean;
  factors: { kind: string; event: number | null; probability: number }[];
}

/** The answer to a request for a row's lineage. */
export interface Explanation {
  lineage: Lineage | null;
  recomputed: boolean;
}

export interface Row {
  stream: string;
  id: string;
  time: string;
  probability: number;
  data: Data;
  lineage?: Lineage | null;
}

/** How many events have reached each step of a statement, and how many partial matches wait there. */
export interface StepCounts {
  steps: {
    name: string;
    stream: string;
    role: string;
    need: number | null;
    condition: string | null;
    events: number;
    waiting: number;
  }[];
  waiting_events: number;
  inputs?: { name: string; events: number | null; null_keys: number | null; dead_letters: number; late: number }[];
}

export interface Trial {
  statements: { name: string; progress: StepCounts | null; suspended: string | null; kind: string }[];
  remarks: string[];
  events: number;
  complete: boolean;
  row_count: number;
  rows: Row[];
}

export interface DeadLetter {
  stream: string;
  reason: string;
  cause: string;
  received: string;
  record?: string;
  record_base64?: string;
}

export interface Graph {
  nodes: { name: string; kind: string; count: number; reads: string[] }[];
  omitted: number;
}

/** The answer to `GET /v1/cluster`. `rows` counts the shards, and `columns` the statement groups. */
export interface Cluster {
  name: string | null;
  rows: number;
  columns: number;
  nodes: { name: string; version: string; cells: number }[];
  cells: { row: number; node: string | null; state: string; lag: number | null; partial_matches: number }[];
  sources: {
    stream: string;
    topic: string;
    partition: number;
    node: string | null;
    offset: number;
    lag: number | null;
    idle: boolean;
    held_up: boolean;
  }[];
}

export interface Capacity {
  cells: {
    arrival_rate: number;
    load: number;
    observed_latency_seconds: number | null;
    predicted_latency_seconds: number | null;
  }[];
  nodes: { name: string; memory_bytes: number; memory_limit_bytes: number }[];
}

export interface UsageAmounts {
  memory_bytes: number;
  work: number;
  rows_per_second: number;
  bytes_per_second: number;
}

export interface Usage {
  statements: (UsageAmounts & { name: string; owner: string | null })[];
  owners: (UsageAmounts & { owner: string | null })[];
}

/** Fills `page` for the URL's query. The signal aborts when the user leaves the view. */
export type View = (page: HTMLElement, query: URLSearchParams, signal: AbortSignal) => Promise<void>;
