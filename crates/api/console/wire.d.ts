// The API's answers, as far as the console reads them. Only the type checker reads this file.

export type Data = Record<string, unknown>;

export interface Remark {
  cause: string;
  line?: number;
  column?: number;
  help?: string;
}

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

export interface Detail extends Summary {
  text: string;
  columns: { name: string; is_row_time: boolean }[];
  reads: string[];
  key: string[];
  may_change: boolean;
  time_mark: string | null;
  held_up_by: string | null;
  counts: { rows: number | null; partial_matches: number | null; dead_letters: number; late: number; readers: number };
  webhook?: { delivered: number; failure: string | null };
}

export interface Created {
  statements: { name: string; kind: string; outcome: string }[];
  warnings: Remark[];
  streams?: string[];
}

export interface Lineage {
  events: { step: string; stream: string; time: string; probability: number; data: Data | null }[];
  partial: boolean;
  factors: { kind: string; event: number | null; probability: number }[];
}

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

export interface Progress {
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
  statements: { name: string; progress: Progress | null; suspended: string | null; kind: string }[];
  remarks: string[];
  events: number;
  complete: boolean;
  row_count: number;
  rows: Row[];
}

export interface Letter {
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
  nodes: { name: string; memory_bytes: number }[];
}

export type View = (page: HTMLElement, query: URLSearchParams, signal: AbortSignal) => Promise<void>;
