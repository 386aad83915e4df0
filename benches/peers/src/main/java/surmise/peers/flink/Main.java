package surmise.peers.flink;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.cep.functions.PatternProcessFunction;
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
  private static volatile RowWriter rows;

  private Main() {}

  /** Takes the files of the subscriptions, the quotes and the rows. */
  public static void main(String[] files) throws Exception {
    List<Subscription> subscriptions = Subscription.readAll(files[0]);
    Pass.serve(
        EnvironmentInformation.getVersion(),
        pass -> {
          try (RowWriter file = RowWriter.toFile(files[2])) {
            rows = file;
            runJob(subscriptions, files[1], pass);
          }
        });
  }

  private static void runJob(List<Subscription> subscriptions, String quotesFile, Pass pass)
      throws Exception {
    var job = StreamExecutionEnvironment.createLocalEnvironment(1, Jobs.settings());
    DataStream<Quote> quotes = QuoteFile.read(job, quotesFile, subscriptions.size(), pass);
    Jobs.match(quotes, subscriptions, s -> new WriteRows(MatchFormat.of(s)), Types.VOID);
    job.execute();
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

    @Override
    public void close() throws IOException {
      QuoteFile.stopPass();
    }
  }
}
