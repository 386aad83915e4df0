package surmise.peers.flink;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import surmise.peers.Pass;
import surmise.peers.Quote;

/** Reads a file of quotes into a job, and counts them for the current pass. */
final class QuoteFile extends SimpleStreamFormat<Quote> {
  private static final long serialVersionUID = 1;

  /** Flink serializes its functions, but runs them in this process. */
  private static volatile Pass current;

  private QuoteFile() {}

  /** The quotes, with watermarks that suit this many operators. */
  static DataStream<Quote> read(
      StreamExecutionEnvironment job, String file, int operators, Pass pass) {
    current = pass;
    return job.fromSource(
        FileSource.forRecordStreamFormat(new QuoteFile(), new Path(file)).build(),
        WatermarkStrategy.<Quote>forGenerator(context -> new CountedWatermarks(operators))
            .withTimestampAssigner((quote, unset) -> quote.ts),
        "quotes");
  }

  /** No operator of a chain closes until the last watermark has passed through them all. */
  static void stopPass() throws IOException {
    current.stop();
  }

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
