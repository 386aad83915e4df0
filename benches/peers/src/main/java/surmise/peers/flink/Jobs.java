package surmise.peers.flink;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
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
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import surmise.peers.Quote;
import surmise.peers.Subscription;

/** What the jobs on files and on Kafka have in common. */
final class Jobs {
  static final TypeInformation<Quote> QUOTE = Types.POJO(Quote.class);

  private Jobs() {}

  static Configuration settings() {
    Configuration settings = new Configuration();
    settings.set(PipelineOptions.OBJECT_REUSE, true);
    settings.set(PipelineOptions.GENERIC_TYPES, false); // a fall back to Kryo is an error
    settings.set(PipelineOptions.MAX_PARALLELISM, 1);
    // Submitting a thousand operators can outlast the usual ten seconds.
    settings.set(RpcOptions.ASK_TIMEOUT_DURATION, Duration.ofMinutes(5));
    settings.set(RestOptions.BIND_ADDRESS, "127.0.0.1");
    settings.set(JobManagerOptions.BIND_HOST, "127.0.0.1");
    settings.set(TaskManagerOptions.BIND_HOST, "127.0.0.1");
    return settings;
  }

  /** Adds a CEP operator for each subscription, and returns their outputs. */
  static <T> List<DataStream<T>> match(
      DataStream<Quote> quotes,
      List<Subscription> subscriptions,
      Function<Subscription, PatternProcessFunction<Quote, T>> onMatch,
      TypeInformation<T> outputType) {
    List<DataStream<Quote>> inputs = Routes.split(quotes, subscriptions);
    List<DataStream<T>> outputs = new ArrayList<>();
    for (int index = 0; index < inputs.size(); index++) {
      Subscription subscription = subscriptions.get(index);
      KeySelector<Quote, String> key =
          subscription.shape().equals("window") ? quote -> "" : quote -> quote.symbol;
      // With one subtask there is nothing to shuffle, and this keeps the operators in one chain.
      var keyed = DataStreamUtils.reinterpretAsKeyedStream(inputs.get(index), key, Types.STRING);
      outputs.add(
          CEP.pattern(keyed, Patterns.of(subscription))
              .inEventTime()
              .process(onMatch.apply(subscription), outputType));
    }
    return outputs;
  }
}
