package surmise.peers.flink;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.cep.CEP;
import org.apache.flink.cep.functions.PatternProcessFunction;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.RpcOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.util.EnvironmentInformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import surmise.peers.Pass;
import surmise.peers.Quote;
import surmise.peers.Subscription;

/** Flink CEP: one job for each pass, with a CEP operator for each subscription. */
public final class Main {
  static final TypeInformation<Quote> QUOTE = Types.POJO(Quote.class);

  /** Flink serializes its functions, but runs them in this process. */
  private static volatile Pass current;

  private Main() {}

  /** Takes the files of the subscriptions, the quotes and the rows. */
  public static void main(String[] files) throws Exception {
    List<Subscription> subscriptions = Subscription.readAll(files[0]);
    Pass.serve(
        EnvironmentInformation.getVersion(),
        files[2],
        pass -> {
          current = pass;
          runJob(subscriptions, files[1]);
        });
  }

  private static void runJob(List<Subscription> subscriptions, String quotesFile) throws Exception {
    Configuration settings = new Configuration();
    settings.set(PipelineOptions.OBJECT_REUSE, true);
    settings.set(PipelineOptions.GENERIC_TYPES, false); // a fall back to Kryo is an error
    settings.set(PipelineOptions.MAX_PARALLELISM, 1);
    // Submitting a thousand operators can outlast the usual ten seconds.
    settings.set(RpcOptions.ASK_TIMEOUT_DURATION, Duration.ofMinutes(5));
    settings.set(RestOptions.BIND_ADDRESS, "127.0.0.1");
    settings.set(JobManagerOptions.BIND_HOST, "127.0.0.1");
    settings.set(TaskManagerOptions.BIND_HOST, "127.0.0.1");
    var job = StreamExecutionEnvironment.createLocalEnvironment(1, settings);

    int operators = subscriptions.size();
    DataStream<Quote> quotes =
        job.fromSource(
            FileSource.forRecordStreamFormat(new JsonLines(), new Path(quotesFile)).build(),
            WatermarkStrategy.<Quote>forGenerator(context -> new CountedWatermarks(operators))
                .withTimestampAssigner((quote, unset) -> quote.ts),
            "quotes");
    List<DataStream<Quote>> inputs = Routes.split(quotes, subscriptions);
    for (int index = 0; index < inputs.size(); index++) {
      Subscription subscription = subscriptions.get(index);
      KeySelector<Quote, String> key =
          subscription.shape().equals("window") ? quote -> "" : quote -> quote.symbol;
      // With one subtask there is nothing to shuffle, and this keeps the job in one chain.
      var keyed = DataStreamUtils.reinterpretAsKeyedStream(inputs.get(index), key, Types.STRING);
      CEP.pattern(keyed, Patterns.of(subscription))
          .inEventTime()
          .process(new WriteRows(subscription), Types.VOID);
    }
    job.execute();
  }

  private static final class JsonLines extends SimpleStreamFormat<Quote> {
    private static final long serialVersionUID = 1;

    @Override
    public Reader<Quote> createReader(Configuration settings, FSDataInputStream file)
        throws IOException {
      JsonParser parser = Quote.JSON.createParser(file);
      return new Reader<>() {
        @Override
        public Quote read() throws IOException {
          Quote quote = Quote.read(parser);
          if (quote != null) {
            current.countEvent();
          }
          return quote;
        }

        @Override
        public void close() throws IOException {
          parser.close();
        }
      };
    }

    @Override
    public TypeInformation<Quote> getProducedType() {
      return QUOTE;
    }
  }

  private static final class WriteRows extends PatternProcessFunction<Quote, Void> {
    private static final long serialVersionUID = 1;

    private final String name;
    private final boolean countsFalls;
    private final String lastStep;

    WriteRows(Subscription subscription) {
      name = subscription.name();
      countsFalls = subscription.shape().equals("rebound");
      lastStep = Patterns.of(subscription).getName();
    }

    @Override
    public void processMatch(Map<String, List<Quote>> match, Context context, Collector<Void> out)
        throws IOException {
      int falls = countsFalls ? match.get("b").size() : 0;
      current.writeMatch(name, match.get("a").get(0), match.get(lastStep).get(0), falls);
    }

    /** No operator of a chain closes until the last watermark has passed through them all. */
    @Override
    public void close() throws IOException {
      current.stop();
    }
  }
}
