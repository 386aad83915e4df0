package surmise.peers.flink;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.cep.functions.PatternProcessFunction;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.util.EnvironmentInformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import surmise.peers.Pass;
import surmise.peers.Quote;
import surmise.peers.RowWriter;
import surmise.peers.Subscription;

/** Flink CEP on files: one job for each pass, with a CEP operator for each subscription. */
public final class Main {
  /** Flink serializes its functions, but runs them in this process. */
  private static volatile Pass current;

  private static volatile RowWriter rows;

  private Main() {}

  /** Takes the files of the subscriptions, the quotes and the rows. */
  public static void main(String[] files) throws Exception {
    List<Subscription> subscriptions = Subscription.readAll(files[0]);
    Pass.serve(
        EnvironmentInformation.getVersion(),
        pass -> {
          current = pass;
          try (RowWriter file = RowWriter.toFile(files[2])) {
            rows = file;
            runJob(subscriptions, files[1]);
          }
        });
  }

  private static void runJob(List<Subscription> subscriptions, String quotesFile) throws Exception {
    var job = StreamExecutionEnvironment.createLocalEnvironment(1, Jobs.settings());
    int operators = subscriptions.size();
    DataStream<Quote> quotes =
        job.fromSource(
            FileSource.forRecordStreamFormat(new JsonLines(), new Path(quotesFile)).build(),
            WatermarkStrategy.<Quote>forGenerator(context -> new CountedWatermarks(operators))
                .withTimestampAssigner((quote, unset) -> quote.ts),
            "quotes");
    Jobs.match(quotes, subscriptions, s -> new WriteRows(MatchFormat.of(s)), Types.VOID);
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
      return Jobs.QUOTE;
    }
  }

  private static final class WriteRows extends PatternProcessFunction<Quote, Void> {
    private static final long serialVersionUID = 1;

    private final MatchFormat format;

    WriteRows(MatchFormat format) {
      this.format = format;
    }

    @Override
    public void processMatch(Map<String, List<Quote>> match, Context context, Collector<Void> out)
        throws IOException {
      format.write(match, rows);
    }

    /** No operator of a chain closes until the last watermark has passed through them all. */
    @Override
    public void close() throws IOException {
      current.stop();
    }
  }
}
