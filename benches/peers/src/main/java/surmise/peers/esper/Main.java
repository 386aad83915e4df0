package surmise.peers.esper;

import com.espertech.esper.common.client.EPCompiled;
import com.espertech.esper.common.client.EventSender;
import com.espertech.esper.common.client.configuration.Configuration;
import com.espertech.esper.common.client.configuration.common.ConfigurationCommonEventTypeBean;
import com.espertech.esper.common.client.util.AccessorStyle;
import com.espertech.esper.compiler.client.CompilerArguments;
import com.espertech.esper.compiler.client.EPCompilerProvider;
import com.espertech.esper.runtime.client.DeploymentOptions;
import com.espertech.esper.runtime.client.EPDeployException;
import com.espertech.esper.runtime.client.EPEventService;
import com.espertech.esper.runtime.client.EPRuntime;
import com.espertech.esper.runtime.client.EPRuntimeProvider;
import com.espertech.esper.runtime.client.util.RuntimeVersion;
import com.fasterxml.jackson.core.JsonParser;
import java.io.File;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import surmise.peers.Pass;
import surmise.peers.Quote;
import surmise.peers.RowWriter;
import surmise.peers.Subscription;

/** Esper: each shape is compiled once, and deployed with each subscription's constants. */
public final class Main {
  private static final String STATEMENT =
      """
      select a, c from pattern [
        every a=Quote(symbol = ?:symbol:string, volume between ?:minVolume:int and ?:maxVolume:int)
        -> (%s) where timer:within(?:within:long milliseconds)]
      """;
  private static final Map<String, String> LATER_STEPS =
      Map.of(
          "climb",
          """
          b=Quote(symbol = ?:symbol:string, price > a.price + ?:rise:double)
          -> c=Quote(symbol = ?:symbol:string, price > b.price, volume > ?:volume:int)
          """,
          "swing",
          """
          Quote(symbol = ?:symbol:string, price < ?:low:double)
          -> c=Quote(symbol = ?:symbol:string, price > ?:high:double)
          """,
          "quiet",
          """
          c=Quote(symbol = ?:symbol:string, price > a.price + ?:rise:double)
          and not Quote(
            symbol = ?:symbol:string, volume > ?:volume:int, price <= a.price + ?:rise:double)
          """);

  private Main() {}

  /** Esper's quickest way to deliver rows. */
  public record Subscriber(String name, RowWriter rows) {
    /** Esper finds this by its name. */
    public void update(Quote first, Quote last) throws IOException {
      rows.writeMatch(name, first, last, 0);
    }
  }

  /** Takes the files of the subscriptions, the quotes and the rows. */
  public static void main(String[] files) throws Exception {
    List<Subscription> subscriptions = Subscription.readAll(files[0]);
    Configuration settings = settings();
    Map<String, EPCompiled> shapes = new HashMap<>();
    for (var steps : LATER_STEPS.entrySet()) {
      String text = STATEMENT.formatted(steps.getValue());
      var arguments = new CompilerArguments(settings);
      shapes.put(steps.getKey(), EPCompilerProvider.getCompiler().compile(text, arguments));
    }
    Pass.serve(
        RuntimeVersion.RUNTIME_VERSION,
        pass -> {
          EPRuntime runtime = EPRuntimeProvider.getDefaultRuntime(settings);
          runtime.getEventService().advanceTime(0);
          try (RowWriter rows = RowWriter.toFile(files[2])) {
            for (Subscription subscription : subscriptions) {
              deploy(runtime, shapes.get(subscription.shape()), subscription, rows);
            }
            feed(runtime.getEventService(), files[1], pass);
          }
          runtime.destroy();
        });
  }

  /** For one thread, in event time. */
  private static Configuration settings() {
    var quote = new ConfigurationCommonEventTypeBean();
    quote.setAccessorStyle(AccessorStyle.PUBLIC);
    Configuration settings = new Configuration();
    settings.getCommon().addEventType("Quote", Quote.class.getName(), quote);
    settings.getCompiler().getByteCode().setAllowSubscriber(true);
    settings.getRuntime().getThreading().setInternalTimerEnabled(false);
    settings.getRuntime().getThreading().setListenerDispatchPreserveOrder(false);
    settings.getRuntime().getExecution().setDisableLocking(true);
    return settings;
  }

  private static void deploy(EPRuntime runtime, EPCompiled shape, Subscription s, RowWriter rows)
      throws EPDeployException {
    Map<String, Object> constants =
        Map.of(
            "symbol", s.symbol(),
            "minVolume", s.volumes().low(),
            "maxVolume", s.volumes().high(),
            "within", s.exclusiveWithinMs(),
            "rise", s.rise(),
            "volume", s.volume(),
            "low", s.low(),
            "high", s.high());
    var options = new DeploymentOptions();
    options.setStatementSubstitutionParameter(
        statement ->
            statement
                .getSubstitutionParameterNames()
                .keySet()
                .forEach(name -> statement.setObject(name, constants.get(name))));
    var deployment = runtime.getDeploymentService().deploy(shape, options);
    deployment.getStatements()[0].setSubscriber(new Subscriber(s.name(), rows));
  }

  private static void feed(EPEventService events, String quotesFile, Pass pass) throws IOException {
    EventSender sender = events.getEventSender("Quote");
    try (JsonParser parser = Quote.JSON.createParser(new File(quotesFile))) {
      for (Quote quote = Quote.read(parser); quote != null; quote = Quote.read(parser)) {
        pass.countEvent();
        events.advanceTime(quote.ts);
        sender.sendEvent(quote);
      }
    }
    pass.stop();
  }
}
