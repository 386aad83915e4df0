package surmise.peers.flink;

import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import surmise.peers.Quote;
import surmise.peers.RowWriter;
import surmise.peers.Subscription;

/** How one subscription's matches become rows. */
record MatchFormat(String name, String lastStep, boolean countsFalls) implements Serializable {
  static MatchFormat of(Subscription s) {
    return new MatchFormat(s.name(), Patterns.of(s).getName(), s.shape().equals("rebound"));
  }

  void write(Map<String, List<Quote>> match, RowWriter rows) throws IOException {
    int falls = countsFalls ? match.get("b").size() : 0;
    rows.writeMatch(name, match.get("a").get(0), match.get(lastStep).get(0), falls);
  }
}
