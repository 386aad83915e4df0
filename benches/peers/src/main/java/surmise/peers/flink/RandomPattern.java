package surmise.peers.flink;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import org.apache.flink.cep.nfa.aftermatch.AfterMatchSkipStrategy;
import org.apache.flink.cep.pattern.Pattern;
import org.apache.flink.cep.pattern.WithinType;
import org.apache.flink.cep.pattern.conditions.IterativeCondition;
import org.apache.flink.cep.pattern.conditions.SimpleCondition;
import surmise.peers.Quote;

/**
 * One random pattern, both in Flink CEP and as docs/flink.md translates it to CEPSL.
 *
 * <p>A quote's volume is the value that conditions test, and its price identifies it.
 */
final class RandomPattern {
  /** Volumes below this satisfy steps, and each from it on is for one kind of ban. */
  static final int BANNED = 6;

  static final int VOLUMES = BANNED + 2;

  private static final String[] CONNECTORS = {"NEXT", "THEN", "THEN ANY"};

  final Pattern<Quote, ?> flink;
  final String cepsl;

  /** The rows of the page's table that the pattern uses. */
  final Set<String> forms = new TreeSet<>();

  /** The differences that the page states, and that may apply to the pattern. */
  final Set<Difference> differences = new TreeSet<>();

  final List<String> aliases = new ArrayList<>();

  private final Random random;
  private final StringBuilder text = new StringBuilder();
  private final int skip;
  private int bans;

  /** What the next element needs to know of the one before it. */
  private record Element(
      boolean isBan, boolean isOptional, boolean repeats, boolean isGreedy, boolean isGroup) {}

  private Element previous;

  /** Whether the latest quantifier has no upper bound. */
  private boolean isLoop;

  /** Whether only optional steps have come since the latest ban. */
  private boolean isBanOpen;

  RandomPattern(long seed) {
    random = new Random(seed * 0x9E3779B97F4A7C15L);
    skip = random.nextInt(10);
    int within = 6 + random.nextInt(16);
    Pattern<Quote, Quote> pattern = elements(0);
    if (isBanOpen && !previous.isBan()) {
      differences.add(Difference.BAN_BEFORE_OPTIONAL);
    }
    flink = pattern.within(Duration.ofMillis(within + 1));
    List<String> items = aliases.stream().map(it -> "LIST(" + it + ".price) AS " + it).toList();
    cepsl =
        "SELECT %s FROM %s PARTITION BY symbol WITHIN %dms EMIT %s"
            .formatted(String.join(", ", items), text, within, emit());
  }

  private boolean oneIn(int count, String form) {
    boolean isChosen = random.nextInt(count) == 0;
    if (isChosen) {
      forms.add(form);
    }
    return isChosen;
  }

  private AfterMatchSkipStrategy strategy() {
    return switch (skip) {
      case 0 -> AfterMatchSkipStrategy.skipToNext();
      case 1 -> AfterMatchSkipStrategy.skipPastLastEvent();
      case 2 -> AfterMatchSkipStrategy.skipToFirst("a1");
      case 3 -> AfterMatchSkipStrategy.skipToLast("a1");
      default -> AfterMatchSkipStrategy.noSkip();
    };
  }

  boolean skips() {
    return skip < 4;
  }

  /** The same subscription with every match. */
  String cepslWithoutSkip() {
    return cepsl.substring(0, cepsl.indexOf(" EMIT ")) + " EMIT ALL";
  }

  private String emit() {
    String[] names = {"skipToNext", "skipPastLastEvent", "skipToFirst", "skipToLast", "noSkip"};
    String[] words = {"FIRST", "SKIP PAST LAST", "SKIP TO FIRST a1", "SKIP TO LAST a1", "ALL"};
    forms.add(names[Math.min(skip, 4)]);
    return words[Math.min(skip, 4)];
  }

  private Pattern<Quote, Quote> elements(int depth) {
    Pattern<Quote, Quote> pattern = null;
    int count = depth == 0 ? 2 + random.nextInt(3) : 2;
    for (int index = 0; index < count; index++) {
      boolean isLast = index == count - 1;
      if (index > 0 && !previous.isOptional() && random.nextInt(5) == 0) {
        pattern = ban(pattern, false);
      }
      pattern = binding(pattern, depth);
      if (isLast && depth == 0 && !previous.isOptional() && random.nextInt(8) == 0) {
        pattern = ban(pattern, true);
      }
    }
    return pattern;
  }

  private static SimpleCondition<Quote> between(int low, int high) {
    return SimpleCondition.of(quote -> low <= quote.volume && quote.volume <= high);
  }

  private Pattern<Quote, Quote> ban(Pattern<Quote, Quote> before, boolean isLast) {
    boolean isNext = !isLast && random.nextBoolean();
    forms.add(isNext ? "notNext" : "notFollowedBy");
    int volume = isNext ? random.nextInt(VOLUMES) : BANNED;
    if (!isNext && random.nextInt(6) == 0) {
      volume = random.nextInt(BANNED);
      differences.add(Difference.BANNED_AND_WANTED);
    }
    isBanOpen = true;
    if (previous.repeats() && (isNext || isLast || !isLoop)) {
      differences.add(Difference.BAN_AFTER_REPEATS);
    }
    if (previous.repeats() && !isNext) {
      if (text.toString().matches(".*UNTIL s WHERE volume = \\d")) {
        text.append(" OR volume = ").append(volume);
      } else {
        text.append(" UNTIL s WHERE volume = ").append(volume);
      }
    }
    text.append(isNext ? " NEXT" : " THEN").append(" NOT s WHERE volume = ").append(volume);
    if (previous.isGroup()) {
      differences.add(Difference.GROUP_EDGE);
    }
    if (previous.isGreedy()) {
      differences.add(Difference.GREEDY);
    }
    previous = new Element(true, false, false, false, false);
    String name = "not" + bans++;
    return (isNext ? before.notNext(name) : before.notFollowedBy(name))
        .where(between(volume, volume));
  }

  private Pattern<Quote, Quote> binding(Pattern<Quote, Quote> before, int depth) {
    int connector = List.of(0, 1, 1, 2).get(random.nextInt(4));
    final boolean wasBanOpen = isBanOpen;
    final Element earlier = before == null ? null : previous;
    if (before != null) {
      forms.add(List.of("next", "followedBy", "followedByAny").get(connector));
      text.append(' ').append(CONNECTORS[connector]);
    }
    Pattern<Quote, Quote> pattern;
    if (depth < 2 && oneIn(6 + 6 * depth, "group")) {
      text.append(" (");
      Pattern<Quote, Quote> group = elements(depth + 1);
      text.append(')');
      if (previous.isOptional() || previous.isGreedy()) {
        differences.add(Difference.GROUP_EDGE);
      }
      if (before == null) {
        pattern = depth == 0 ? Pattern.begin(group, strategy()) : Pattern.begin(group);
      } else if (connector == 0) {
        pattern = before.next(group);
      } else {
        pattern = connector == 1 ? before.followedBy(group) : before.followedByAny(group);
      }
      quantify(pattern, true);
      until(pattern);
    } else {
      String name = "a" + aliases.size();
      aliases.add(name);
      text.append(" s ").append(name);
      if (before == null) {
        pattern = depth == 0 ? Pattern.begin(name, strategy()) : Pattern.begin(name);
      } else if (connector == 0) {
        pattern = before.next(name);
      } else {
        pattern = connector == 1 ? before.followedBy(name) : before.followedByAny(name);
      }
      step(pattern, earlier);
    }
    if (earlier == null && depth > 0 && (previous.repeats() || previous.isOptional())) {
      differences.add(Difference.GROUP_EDGE);
    }
    isBanOpen = wasBanOpen && previous.isOptional();
    boolean takesFirstFit = connector != 2 || previous.isOptional();
    if (earlier != null && earlier.isGroup() && earlier.repeats() && takesFirstFit) {
      differences.add(Difference.AFTER_REPEATED_GROUP);
    }
    if (earlier != null && earlier.isBan() && previous.isGroup()) {
      differences.add(Difference.GROUP_EDGE);
    }
    if (earlier != null && earlier.isGreedy() && (previous.isOptional() || previous.isGroup())) {
      differences.add(Difference.GREEDY);
    }
    return pattern;
  }

  private void step(Pattern<Quote, Quote> pattern, Element earlier) {
    previous = new Element(false, false, false, false, false);
    boolean isQuantified = random.nextInt(5) < 2;
    if (isQuantified) {
      quantify(pattern, false);
    }
    int low = random.nextInt(BANNED - 1);
    int high = Math.min(BANNED - 1, low + random.nextInt(4));
    pattern.where(between(low, high));
    text.append(" WHERE (volume BETWEEN %d AND %d".formatted(low, high));
    if (oneIn(8, "or")) {
      int other = random.nextInt(BANNED);
      pattern.or(between(other, other));
      text.append(" OR volume = ").append(other);
    }
    text.append(')');
    if (aliases.size() > 1 && oneIn(8, "IterativeCondition")) {
      pattern.where(new AboveSum());
      text.append(" AND volume * 2 >= COALESCE(SUM(a0.volume), 0)");
    }
    if (!isQuantified && earlier != null && oneIn(8, "PREVIOUS_AND_CURRENT")) {
      if (earlier.isBan() || earlier.isOptional() || earlier.repeats()) {
        differences.add(Difference.GAP);
      }
      int gap = 1 + random.nextInt(5);
      pattern.within(Duration.ofMillis(gap + 1), WithinType.PREVIOUS_AND_CURRENT);
      text.append(" GAP ").append(gap).append("ms");
    }
    if (isQuantified) {
      until(pattern);
    }
  }

  private void quantify(Pattern<Quote, Quote> pattern, boolean isGroup) {
    int kind = random.nextInt(5);
    int min = kind == 0 || kind == 4 ? 1 : 1 + random.nextInt(2);
    int max = kind == 1 ? min : min + 1 + random.nextInt(2);
    String[] names = {"oneOrMore", "times(n)", "times(n, m)", "timesOrMore", "optional"};
    forms.add(names[kind]);
    switch (kind) {
      case 0 -> pattern.oneOrMore();
      case 1 -> pattern.times(min);
      case 2 -> pattern.times(min, max);
      case 3 -> pattern.timesOrMore(min);
      default -> max = 1;
    }
    isLoop = kind == 0 || kind == 3;
    boolean isOptional = kind == 4 || min == 1 && oneIn(3, "optional");
    if (isOptional) {
      pattern.optional();
    }
    text.append("{%d,%s}".formatted(isOptional ? 0 : min, isLoop ? "" : max));
    boolean isGreedy = !isGroup && kind != 4 && kind != 1 && oneIn(4, "greedy");
    if (isGreedy) {
      pattern.greedy();
      text.append(" GREEDY");
    }
    if (kind != 4 && oneIn(4, "consecutive")) {
      pattern.consecutive();
      text.append(" CONSECUTIVE");
    } else if (kind != 4 && oneIn(4, "allowCombinations")) {
      pattern.allowCombinations();
      text.append(" COMBINATIONS");
    } else {
      text.append(" RELAXED");
    }
    if (isGreedy && (!isLoop || !text.toString().endsWith("RELAXED"))) {
      differences.add(Difference.GREEDY);
    }
    previous = new Element(false, isOptional, kind != 4, isGreedy, isGroup);
  }

  private void until(Pattern<Quote, Quote> pattern) {
    if (!isLoop || !oneIn(3, "until")) {
      return;
    }
    int volume = random.nextBoolean() ? BANNED + 1 : random.nextInt(BANNED);
    pattern.until(between(volume, volume));
    text.append(" UNTIL s WHERE volume = ").append(volume);
    if (previous.isGroup()) {
      differences.add(Difference.GROUP_EDGE);
    }
    if (previous.isGreedy()) {
      differences.add(Difference.GREEDY);
    }
  }

  private static final class AboveSum extends IterativeCondition<Quote> {
    private static final long serialVersionUID = 1;

    @Override
    public boolean filter(Quote quote, Context<Quote> context) throws Exception {
      int sum = 0;
      for (Quote earlier : context.getEventsForPattern("a0")) {
        sum += earlier.volume;
      }
      return quote.volume * 2 >= sum;
    }
  }
}
