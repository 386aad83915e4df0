package surmise.peers.flink;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.LongStream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.cep.CEP;
import org.apache.flink.cep.functions.PatternProcessFunction;
import org.apache.flink.cep.nfa.compiler.NFACompiler;
import org.apache.flink.cep.pattern.MalformedPatternException;
import org.apache.flink.runtime.client.JobExecutionException;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import surmise.peers.Quote;

/**
 * Runs random patterns on Flink CEP and on Surmise, and fails if their matches differ in a way that
 * docs/flink.md does not state.
 */
public final class Differential {
  private static final int PATTERNS_IN_A_JOB = 250;
  private static final String STREAM =
      "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', symbol TEXT, price INT, volume INT);\n";
  private static final ObjectMapper JSON = new ObjectMapper();

  /** Each seed's matches. Flink serializes its functions, but runs them in this process. */
  private static final Map<Long, Set<Match>> FLINK_MATCHES = new ConcurrentHashMap<>();

  private final String surmise;
  private final Path folder = Files.createTempDirectory("differential");
  private final List<Quote> quotes = quotes();
  private final Map<String, Integer> outcomes = new TreeMap<>();
  private final Map<String, Integer> equalByForm = new TreeMap<>();
  private int failures;

  /** The ids of the events that each alias has bound. */
  private record Match(Map<String, List<Integer>> ids) {
    int start() {
      return ids.values().stream().flatMap(List::stream).min(Integer::compare).orElseThrow();
    }
  }

  private Differential(String surmise) throws IOException {
    this.surmise = surmise;
    JSON.writer()
        .withRootValueSeparator("\n")
        .writeValues(folder.resolve("s.jsonl").toFile())
        .writeAll(quotes)
        .close();
  }

  /** Takes the binary, the first seed, and the number of patterns. */
  public static void main(String[] arguments) throws Exception {
    Differential test = new Differential(arguments[0]);
    long first = Long.parseLong(arguments[1]);
    long end = first + Long.parseLong(arguments[2]);
    for (long seed = first; seed < end; seed += PATTERNS_IN_A_JOB) {
      test.compare(LongStream.range(seed, Math.min(end, seed + PATTERNS_IN_A_JOB)).toArray());
    }
    for (String name : List.of("s.jsonl", "program.cepsl", "")) {
      Files.deleteIfExists(test.folder.resolve(name));
    }
    test.outcomes.forEach((outcome, count) -> System.out.println(count + "\t" + outcome));
    System.out.println("Patterns with equal matches, by form: " + test.equalByForm);
    System.exit(test.failures == 0 && !test.equalByForm.isEmpty() ? 0 : 1);
  }

  /** A dozen events for each of 25 keys. */
  private static List<Quote> quotes() {
    Random random = new Random(1);
    List<Quote> quotes = new ArrayList<>();
    long time = 1_000;
    for (int id = 0; id < 300; id++) {
      Quote quote = new Quote();
      time += 1 + random.nextInt(2);
      quote.ts = time;
      quote.symbol = "k" + id / 12;
      quote.price = id;
      quote.volume = random.nextInt(RandomPattern.VOLUMES);
      quotes.add(quote);
    }
    return quotes;
  }

  private void count(String outcome) {
    outcomes.merge(outcome, 1, Integer::sum);
  }

  private void compare(long[] seeds) throws Exception {
    TreeMap<Long, RandomPattern> patterns = new TreeMap<>();
    for (long seed : seeds) {
      try {
        RandomPattern pattern = new RandomPattern(seed);
        NFACompiler.compileFactory(pattern.flink, false);
        patterns.put(seed, pattern);
      } catch (MalformedPatternException | UnsupportedOperationException refusal) {
        count("refused by Flink");
      } catch (NullPointerException fault) {
        count("made Flink throw an exception");
      }
    }
    patterns.keySet().removeAll(refusedBySurmise(patterns));
    Map<String, Set<Match>> ours = runSurmise(patterns);
    FLINK_MATCHES.clear();
    runFlink(new ArrayList<>(patterns.keySet()), patterns);
    patterns.forEach((seed, pattern) -> judge(seed, pattern, ours));
  }

  private void judge(long seed, RandomPattern pattern, Map<String, Set<Match>> all) {
    Set<Match> theirs = FLINK_MATCHES.get(seed);
    if (theirs == null) {
      count("made Flink throw an exception");
      return;
    }
    Set<Match> ours = all.getOrDefault("p" + seed, Set.of());
    if (ours.equals(theirs)) {
      count(ours.isEmpty() ? "equal, with no match" : "equal");
      if (!ours.isEmpty()) {
        pattern.forms.forEach(form -> equalByForm.merge(form, 1, Integer::sum));
      }
      return;
    }
    Set<Match> unskipped = all.getOrDefault("all" + seed, Set.of());
    boolean isChoice = unskipped.containsAll(theirs);
    if (isChoice && unskipped.stream().map(Match::start).distinct().count() < unskipped.size()) {
      pattern.differences.add(Difference.SEVERAL_MATCHES_OF_ONE_START);
    }
    if (!pattern.differences.isEmpty()) {
      count("different, as stated: " + pattern.differences.iterator().next());
      return;
    }
    failures++;
    count("DIFFERENT, NOT STATED");
    System.out.println("Seed " + seed + ": " + pattern.cepsl.replaceFirst(".*? FROM ", ""));
    show("only Flink", theirs, ours);
    show("only Surmise", ours, theirs);
  }

  private void show(String label, Set<Match> matches, Set<Match> others) {
    for (Match match : matches.stream().filter(it -> !others.contains(it)).limit(1).toList()) {
      List<Quote> rest = quotes.subList(match.start(), match.start() / 12 * 12 + 12);
      var events = rest.stream().map(it -> (int) it.price + ":" + it.volume + "@" + it.ts % 100);
      System.out.println("  " + label + ": " + match.ids() + " in " + events.toList());
    }
  }

  private ProcessBuilder command(Map<Long, RandomPattern> patterns, String... arguments)
      throws IOException {
    StringBuilder program = new StringBuilder(STREAM);
    patterns.forEach(
        (seed, pattern) -> {
          program.append("CREATE SUBSCRIPTION p%d AS %s;".formatted(seed, pattern.cepsl));
          if (pattern.skips()) {
            program.append(
                "CREATE SUBSCRIPTION all%d AS %s;".formatted(seed, pattern.cepslWithoutSkip()));
          }
          program.append('\n');
        });
    Files.writeString(folder.resolve("program.cepsl"), program);
    List<String> words = new ArrayList<>(List.of(surmise));
    Collections.addAll(words, arguments);
    return new ProcessBuilder(words).directory(folder.toFile());
  }

  /** Any refusal must be one that the page states. */
  private Set<Long> refusedBySurmise(TreeMap<Long, RandomPattern> patterns) throws Exception {
    List<String> causes = List.of("is ambiguous", "at least one event", "must be followed");
    Set<Long> refused = new TreeSet<>();
    for (long seed : patterns.keySet()) {
      Process check = command(Map.of(seed, patterns.get(seed)), "check", "program.cepsl").start();
      String errors = new String(check.getErrorStream().readAllBytes());
      if (check.waitFor() != 0) {
        refused.add(seed);
        String cause = causes.stream().filter(errors::contains).findFirst().orElse(errors);
        failures += causes.contains(cause) ? 0 : 1;
        count("refused by Surmise: " + cause);
      }
    }
    return refused;
  }

  private Map<String, Set<Match>> runSurmise(Map<Long, RandomPattern> patterns) throws Exception {
    Process run =
        command(patterns, "run", "program.cepsl", "s=s.jsonl")
            .redirectError(ProcessBuilder.Redirect.DISCARD)
            .start();
    Map<String, Set<Match>> matches = new TreeMap<>();
    for (String line : run.inputReader().lines().toList()) {
      JsonNode row = JSON.readTree(line);
      Map<String, List<Integer>> ids = new TreeMap<>();
      for (var alias : row.get("data").properties()) {
        for (JsonNode id : alias.getValue()) {
          ids.computeIfAbsent(alias.getKey(), name -> new ArrayList<>()).add(id.asInt());
        }
      }
      var own = matches.computeIfAbsent(row.get("stream").asText(), name -> new HashSet<>());
      if (!own.add(new Match(ids))) {
        throw new IllegalStateException("Surmise gave a match twice: " + line);
      }
    }
    if (run.waitFor() != 0) {
      throw new IllegalStateException("Surmise failed on " + folder.resolve("program.cepsl"));
    }
    return matches;
  }

  /** A job that fails is halved until the patterns that make it fail are alone. */
  private void runFlink(List<Long> seeds, Map<Long, RandomPattern> patterns) throws Exception {
    var job = StreamExecutionEnvironment.createLocalEnvironment(1, Jobs.settings());
    var events =
        job.fromData(quotes, Jobs.QUOTE)
            .assignTimestampsAndWatermarks(
                WatermarkStrategy.<Quote>forMonotonousTimestamps()
                    .withTimestampAssigner((quote, unset) -> quote.ts));
    var keyed = DataStreamUtils.reinterpretAsKeyedStream(events, it -> it.symbol, Types.STRING);
    for (long seed : seeds) {
      FLINK_MATCHES.put(seed, new HashSet<>());
      CEP.pattern(keyed, patterns.get(seed).flink).process(new Keep(seed), Types.VOID);
    }
    try {
      job.execute();
    } catch (JobExecutionException failure) {
      seeds.forEach(FLINK_MATCHES::remove);
      if (seeds.size() > 1) {
        runFlink(seeds.subList(0, seeds.size() / 2), patterns);
        runFlink(seeds.subList(seeds.size() / 2, seeds.size()), patterns);
      }
    }
  }

  private static final class Keep extends PatternProcessFunction<Quote, Void> {
    private static final long serialVersionUID = 1;

    private final long seed;

    Keep(long seed) {
      this.seed = seed;
    }

    @Override
    public void processMatch(Map<String, List<Quote>> match, Context context, Collector<Void> out) {
      Map<String, List<Integer>> ids = new TreeMap<>();
      match.forEach(
          (name, bound) -> ids.put(name, bound.stream().map(it -> (int) it.price).toList()));
      FLINK_MATCHES.get(seed).add(new Match(ids));
    }
  }
}
