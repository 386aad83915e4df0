package surmise.peers.flink;

import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import surmise.peers.Quote;

/**
 * Marks quotes that come in order.
 *
 * <p>CEP holds a timer for each event until a watermark passes it. Flink's usual 200 ms by the
 * clock would let tens of thousands pile up from a file, which can halve its speed.
 */
final class CountedWatermarks implements WatermarkGenerator<Quote> {
  private final int every;
  private long events;

  /** A watermark visits each operator, so the best spacing grows with their number. */
  CountedWatermarks(int operators) {
    every = Math.max(100, 3 * operators);
  }

  @Override
  public void onEvent(Quote quote, long time, WatermarkOutput output) {
    if (++events % every == 0) {
      output.emitWatermark(new Watermark(time - 1));
    }
  }

  @Override
  public void onPeriodicEmit(WatermarkOutput output) {}
}
