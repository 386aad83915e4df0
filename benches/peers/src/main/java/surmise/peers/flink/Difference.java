package surmise.peers.flink;

/** The differences between Flink CEP and CEPSL that docs/flink.md states, in its order. */
enum Difference {
  BANNED_AND_WANTED,
  BAN_AFTER_REPEATS,
  BAN_BEFORE_OPTIONAL,
  GREEDY,
  GAP,
  AFTER_REPEATED_GROUP,
  GROUP_EDGE,
  SEVERAL_MATCHES_OF_ONE_START
}
