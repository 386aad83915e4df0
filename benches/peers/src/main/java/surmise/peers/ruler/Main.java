package surmise.peers.ruler;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import software.amazon.event.ruler.Machine;
import surmise.peers.Pass;
import surmise.peers.Quote;
import surmise.peers.RowWriter;
import surmise.peers.Subscription;

/** Event Ruler: one machine, with a rule for each filter. */
public final class Main {
  private static final String POM = "/META-INF/maven/software.amazon.event.ruler/event-ruler/";

  private Main() {}

  /** Takes the files of the subscriptions, the quotes and the rows. */
  public static void main(String[] files) throws Exception {
    Machine machine = Machine.builder().build();
    ObjectMapper json = new ObjectMapper();
    for (Subscription subscription : Subscription.readAll(files[0])) {
      machine.addRule(subscription.name(), json.writeValueAsString(rule(subscription)));
    }
    Pass.serve(version(), pass -> feed(machine, files[1], files[2], pass));
  }

  private static Map<String, List<?>> rule(Subscription s) {
    Map<String, List<?>> rule = new HashMap<>();
    rule.put("volume", between(s.volumes().low(), s.volumes().high()));
    if (s.prices() != null) {
      rule.put("price", between(s.prices().low(), s.prices().high()));
    }
    switch (s.shape()) {
      case "ticker" -> rule.put("symbol", List.of(s.symbol()));
      case "basket" -> rule.putAll(Map.of("symbol", s.symbols(), "venue", List.of(s.venue())));
      case "screen" -> rule.put("venue", s.venues());
      default -> throw new IllegalArgumentException("no rule for the shape " + s.shape());
    }
    return rule;
  }

  /** Ruler refuses a range of one value. */
  private static List<?> between(Number low, Number high) {
    List<?> test = low.equals(high) ? List.of("=", low) : List.of(">=", low, "<=", high);
    return List.of(Map.of("numeric", test));
  }

  private static void feed(Machine machine, String quotesFile, String rowsFile, Pass pass)
      throws Exception {
    try (BufferedReader lines = Files.newBufferedReader(Path.of(quotesFile));
        RowWriter rows = RowWriter.toFile(rowsFile)) {
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        pass.countEvent();
        for (String name : machine.rulesForJSONEvent(line)) {
          try (JsonParser parser = Quote.JSON.createParser(line)) {
            rows.writeQuote(name, Quote.read(parser));
          }
        }
      }
    }
    pass.stop();
  }

  private static String version() throws IOException {
    Properties pom = new Properties();
    try (InputStream file = Machine.class.getResourceAsStream(POM + "pom.properties")) {
      pom.load(file);
    }
    return pom.getProperty("version");
  }
}
