package surmise.peers.flink;

import java.io.Serializable;
import java.time.Duration;
import org.apache.flink.cep.pattern.Pattern;
import org.apache.flink.cep.pattern.conditions.IterativeCondition;
import org.apache.flink.cep.pattern.conditions.IterativeCondition.Context;
import org.apache.flink.cep.pattern.conditions.SimpleCondition;
import surmise.peers.Quote;
import surmise.peers.Subscription;

/** Each shape as a pattern. Reading an earlier step is dear, so conditions do that last. */
final class Patterns {
  private Patterns() {}

  private interface Test extends Serializable {
    boolean passes(Quote quote, Context<Quote> run) throws Exception;
  }

  static Pattern<Quote, Quote> of(Subscription s) {
    return steps(s).within(Duration.ofMillis(s.exclusiveWithinMs()));
  }

  private static Pattern<Quote, Quote> steps(Subscription s) {
    Pattern<Quote, Quote> a = Pattern.begin("a");
    Test risen =
        (q, run) -> {
          // Flink also tries a negated step on the first event, before it has bound that.
          Quote first = last(run, "a");
          return first != null && q.price > first.price + s.rise();
        };
    return switch (s.shape()) {
      case "sequence" ->
          a.where(SimpleCondition.of(q -> q.volume > s.volume()))
              .followedBy("b")
              .where(iterative(risen))
              .followedBy("c")
              .where(
                  iterative(
                      (q, run) ->
                          q.price < last(run, "a").price && q.volume > last(run, "b").volume));
      case "rebound" ->
          a.where(SimpleCondition.of(q -> q.volume > s.volume()))
              .next("b")
              .where(iterative(Patterns::falls))
              .oneOrMore()
              .consecutive()
              .next("c")
              .where(iterative((q, run) -> q.price > last(run, "b").price + s.rise()));
      case "climb" ->
          a.where(SimpleCondition.of(q -> s.volumes().hold(q)))
              .followedBy("b")
              .where(iterative(risen))
              .followedBy("c")
              .where(
                  iterative((q, run) -> q.volume > s.volume() && q.price > last(run, "b").price));
      case "swing" ->
          a.where(SimpleCondition.of(q -> s.volumes().hold(q)))
              .followedBy("b")
              .where(SimpleCondition.of(q -> q.price < s.low()))
              .followedBy("c")
              .where(SimpleCondition.of(q -> q.price > s.high()));
      // Flink would let the event that completes a match also forbid it.
      case "quiet" ->
          a.where(SimpleCondition.of(q -> s.volumes().hold(q)))
              .notFollowedBy("b")
              .where(iterative((q, run) -> q.volume > s.volume() && !risen.passes(q, run)))
              .followedBy("c")
              .where(iterative(risen));
      case "ranges" ->
          a.where(SimpleCondition.of(q -> opensRange(s, q)))
              .followedBy("b")
              .where(SimpleCondition.of(q -> closesRange(s, q)));
      case "window" ->
          a.where(largeOn(s.venues().get(0), s.volume()))
              .followedByAny("b")
              .where(largeOn(s.venues().get(1), s.volume()))
              .followedByAny("c")
              .where(largeOn(s.venues().get(2), s.volume()))
              .followedByAny("d")
              .where(SimpleCondition.of(q -> q.volume > s.lastVolume()));
      default -> throw new IllegalArgumentException("no pattern for the shape " + s.shape());
    };
  }

  static boolean opensRange(Subscription s, Quote quote) {
    return s.prices().hold(quote) && s.volumes().hold(quote);
  }

  static boolean closesRange(Subscription s, Quote quote) {
    return s.thenVolumes().hold(quote) && s.thenPrices().hold(quote);
  }

  static boolean fitsWindow(Subscription s, Quote quote) {
    return quote.volume > s.lastVolume()
        || quote.volume > s.volume() && s.venues().contains(quote.venue);
  }

  private static boolean falls(Quote quote, Context<Quote> run) throws Exception {
    Quote fallen = last(run, "b");
    return quote.price < (fallen == null ? last(run, "a") : fallen).price;
  }

  private static SimpleCondition<Quote> largeOn(String venue, int volume) {
    return SimpleCondition.of(q -> q.volume > volume && q.venue.equals(venue));
  }

  private static Quote last(Context<Quote> run, String step) throws Exception {
    Quote last = null;
    for (Quote quote : run.getEventsForPattern(step)) {
      last = quote;
    }
    return last;
  }

  private static IterativeCondition<Quote> iterative(Test test) {
    return new IterativeCondition<>() {
      private static final long serialVersionUID = 1;

      @Override
      public boolean filter(Quote quote, Context<Quote> run) throws Exception {
        return test.passes(quote, run);
      }
    };
  }
}
