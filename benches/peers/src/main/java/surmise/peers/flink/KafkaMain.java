package surmise.peers.flink;

import com.fasterxml.jackson.core.JsonParser;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.cep.functions.PatternProcessFunction;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.util.EnvironmentInformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import surmise.peers.Pass;
import surmise.peers.Quote;
import surmise.peers.RowWriter;
import surmise.peers.Subscription;

/**
 * Flink CEP from one Kafka topic to another, exactly once.
 *
 * <p>In the mode {@code backlog}, each pass is a job that reads the topic to its end, and commits
 * its last rows with a final checkpoint. In the mode {@code live}, one job that is tuned for
 * latency follows the topic, and the program prints a line once that runs.
 */
public record KafkaMain(
    boolean isLive,
    List<Subscription> subscriptions,
    String brokers,
    String sourceTopic,
    String sinkTopic,
    Path checkpointFolder,
    Duration checkpointInterval) {

  private static final TypeInformation<byte[]> ROW =
      PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO;

  /** How long a live job holds back a watermark, or a row on its way to the sink. */
  private static final Duration LIVE_DELAY = Duration.ofMillis(10);

  /** Flink serializes its functions, but runs them in this process. A live job has no pass. */
  private static volatile Pass current;

  /** Takes the components in order: a mode, a file of subscriptions, and at last milliseconds. */
  public static void main(String[] arguments) throws Exception {
    var program =
        new KafkaMain(
            arguments[0].equals("live"),
            Subscription.readAll(arguments[1]),
            arguments[2],
            arguments[3],
            arguments[4],
            Path.of(arguments[5]),
            Duration.ofMillis(Long.parseLong(arguments[6])));
    if (program.isLive) {
      var client = program.job().executeAsync();
      while (client.getJobStatus().get() != JobStatus.RUNNING) {
        Thread.sleep(50);
      }
      System.out.println("running");
      client.getJobExecutionResult().get();
    } else {
      Pass.serve(
          EnvironmentInformation.getVersion(),
          pass -> {
            current = pass;
            program.job().execute();
          });
    }
  }

  private StreamExecutionEnvironment job() {
    var job = StreamExecutionEnvironment.createLocalEnvironment(1, settings());
    int operators = subscriptions.size();
    WatermarkStrategy<Quote> watermarks =
        isLive
            ? WatermarkStrategy.forMonotonousTimestamps()
            : WatermarkStrategy.forGenerator(context -> new CountedWatermarks(operators));
    DataStream<Quote> quotes =
        job.fromSource(
            source(), watermarks.withTimestampAssigner((quote, unset) -> quote.ts), "quotes");

    List<Subscription> patterns = new ArrayList<>();
    List<DataStream<byte[]>> rows = new ArrayList<>();
    for (Subscription subscription : subscriptions) {
      if (subscription.shape().equals("screen")) {
        rows.add(screen(quotes, subscription));
      } else {
        patterns.add(subscription);
      }
    }
    rows.addAll(Jobs.match(quotes, patterns, s -> new EmitRows(MatchFormat.of(s)), ROW));
    union(rows).sinkTo(sink());
    return job;
  }

  private Configuration settings() {
    Configuration settings = Jobs.settings();
    settings.set(CheckpointingOptions.CHECKPOINTING_INTERVAL, checkpointInterval);
    settings.set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, checkpointFolder.toUri().toString());
    settings.set(RestartStrategyOptions.RESTART_STRATEGY, "none"); // a restart would be timed
    // Each operator has a channel of its own to the sink.
    settings.set(TaskManagerOptions.NETWORK_MEMORY_MIN, MemorySize.ofMebiBytes(512));
    settings.set(TaskManagerOptions.NETWORK_MEMORY_MAX, MemorySize.ofMebiBytes(512));
    if (isLive) {
      settings.set(PipelineOptions.AUTO_WATERMARK_INTERVAL, LIVE_DELAY);
      settings.set(ExecutionOptions.BUFFER_TIMEOUT, LIVE_DELAY);
    } else {
      settings.set(ExecutionOptions.BUFFER_TIMEOUT_ENABLED, false);
    }
    return settings;
  }

  private KafkaSource<Quote> source() {
    var source =
        KafkaSource.<Quote>builder()
            .setBootstrapServers(brokers)
            .setTopics(sourceTopic)
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setProperty("isolation.level", "read_committed")
            .setValueOnlyDeserializer(new JsonQuotes());
    return (isLive ? source : source.setBounded(OffsetsInitializer.latest())).build();
  }

  private KafkaSink<byte[]> sink() {
    return KafkaSink.<byte[]>builder()
        .setBootstrapServers(brokers)
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(UUID.randomUUID().toString())
        .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
        // The sink's default of an hour is more than a broker allows by default.
        .setProperty("transaction.timeout.ms", "600000")
        .setRecordSerializer(
            KafkaRecordSerializationSchema.<byte[]>builder()
                .setTopic(sinkTopic)
                .setKafkaValueSerializer(ByteArraySerializer.class)
                .build())
        .build();
  }

  /** Joins the streams by halves, so that a thousand unions do not nest a thousand deep. */
  @SuppressWarnings("unchecked")
  private static DataStream<byte[]> union(List<DataStream<byte[]>> streams) {
    int half = streams.size() / 2;
    return half == 0
        ? streams.get(0)
        : union(streams.subList(0, half)).union(union(streams.subList(half, streams.size())));
  }

  private static DataStream<byte[]> screen(DataStream<Quote> quotes, Subscription s) {
    return quotes
        .filter(q -> s.volumes().hold(q) && s.prices().hold(q) && s.venues().contains(q.venue))
        .map(quote -> encode(rows -> rows.writeQuote(s.name(), quote)), ROW);
  }

  private interface Row {
    void writeTo(RowWriter rows) throws IOException;
  }

  private static byte[] encode(Row row) throws IOException {
    var bytes = new ByteArrayOutputStream(128);
    try (var rows = new RowWriter(bytes)) {
      row.writeTo(rows);
    }
    return bytes.toByteArray();
  }

  private static final class JsonQuotes extends AbstractDeserializationSchema<Quote> {
    private static final long serialVersionUID = 1;

    JsonQuotes() {
      super(Jobs.QUOTE);
    }

    @Override
    public Quote deserialize(byte[] value) throws IOException {
      if (current != null) {
        current.countEvent();
      }
      try (JsonParser parser = Quote.JSON.createParser(value)) {
        return Quote.read(parser);
      }
    }
  }

  private static final class EmitRows extends PatternProcessFunction<Quote, byte[]> {
    private static final long serialVersionUID = 1;

    private final MatchFormat format;

    EmitRows(MatchFormat format) {
      this.format = format;
    }

    @Override
    public void processMatch(Map<String, List<Quote>> match, Context context, Collector<byte[]> out)
        throws IOException {
      out.collect(encode(rows -> format.write(match, rows)));
    }

    /** No operator closes until the final checkpoint is complete. */
    @Override
    public void close() throws IOException {
      if (current != null) {
        current.stop();
      }
    }
  }
}
