package surmise.peers.flink;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.flink.util.OutputTag;
import surmise.peers.Quote;
import surmise.peers.Subscription;

/**
 * Gives each subscription only the quotes of its symbol, or those that one of its steps takes.
 *
 * <p>Flink offers a record to each side output in turn, so they stand in two levels.
 */
final class Routes {
  private static final int FAN_OUT = 32;
  private static final TypeInformation<Tuple2<Integer, Quote>> ADDRESSED =
      Types.TUPLE(Types.INT, Jobs.QUOTE);

  private Routes() {}

  static List<DataStream<Quote>> split(DataStream<Quote> quotes, List<Subscription> subscriptions) {
    if (subscriptions.size() == 1) {
      Subscription only = subscriptions.get(0);
      boolean skips = only.shape().equals("window");
      return List.of(skips ? quotes.filter(quote -> Patterns.fitsWindow(only, quote)) : quotes);
    }
    var groupTags = tags(subscriptions.size() / FAN_OUT + 1, ADDRESSED);
    var memberTags = tags(FAN_OUT, Jobs.QUOTE);
    var groups = quotes.process(new ToGroups(subscriptions, groupTags), Types.VOID);
    List<DataStream<Quote>> inputs = new ArrayList<>();
    for (var groupTag : groupTags) {
      var members = groups.getSideOutput(groupTag).process(new ToMembers(memberTags), Types.VOID);
      memberTags.forEach(tag -> inputs.add(members.getSideOutput(tag)));
    }
    return inputs.subList(0, subscriptions.size());
  }

  private static <T> List<OutputTag<T>> tags(int count, TypeInformation<T> type) {
    String prefix = type.getTypeClass().getSimpleName();
    return IntStream.range(0, count).mapToObj(tag -> new OutputTag<>(prefix + tag, type)).toList();
  }

  private static final class ToGroups extends ProcessFunction<Quote, Void> {
    private static final long serialVersionUID = 1;

    private final ArrayList<Subscription> subscriptions;
    private final ArrayList<OutputTag<Tuple2<Integer, Quote>>> tags;
    private transient Map<String, List<Integer>> bySymbol;
    private transient int[] byRange;

    ToGroups(List<Subscription> subscriptions, List<OutputTag<Tuple2<Integer, Quote>>> tags) {
      this.subscriptions = new ArrayList<>(subscriptions);
      this.tags = new ArrayList<>(tags);
    }

    @Override
    public void open(OpenContext context) {
      bySymbol = new HashMap<>();
      IntStream.Builder ranged = IntStream.builder();
      for (int index = 0; index < subscriptions.size(); index++) {
        String symbol = subscriptions.get(index).symbol();
        if (symbol == null) {
          ranged.add(index);
        } else {
          bySymbol.computeIfAbsent(symbol, absent -> new ArrayList<>()).add(index);
        }
      }
      byRange = ranged.build().toArray();
    }

    @Override
    public void processElement(Quote quote, Context context, Collector<Void> out) {
      for (int index : bySymbol.getOrDefault(quote.symbol, List.of())) {
        send(quote, index, context);
      }
      for (int index : byRange) {
        Subscription subscription = subscriptions.get(index);
        if (Patterns.opensRange(subscription, quote) || Patterns.closesRange(subscription, quote)) {
          send(quote, index, context);
        }
      }
    }

    private void send(Quote quote, int index, Context context) {
      context.output(tags.get(index / FAN_OUT), Tuple2.of(index % FAN_OUT, quote));
    }
  }

  private static final class ToMembers extends ProcessFunction<Tuple2<Integer, Quote>, Void> {
    private static final long serialVersionUID = 1;

    private final ArrayList<OutputTag<Quote>> tags;

    ToMembers(List<OutputTag<Quote>> tags) {
      this.tags = new ArrayList<>(tags);
    }

    @Override
    public void processElement(Tuple2<Integer, Quote> sent, Context context, Collector<Void> out) {
      context.output(tags.get(sent.f0), sent.f1);
    }
  }
}
