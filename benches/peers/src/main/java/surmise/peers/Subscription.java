package surmise.peers;

import com.fasterxml.jackson.annotation.JsonFormat;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.File;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;

/** The constants of a subscription. Each shape sets only some. */
public record Subscription(
    String name,
    String shape,
    String symbol,
    List<String> symbols,
    String venue,
    List<String> venues,
    Prices prices,
    Volumes volumes,
    Prices thenPrices,
    Volumes thenVolumes,
    double rise,
    double low,
    double high,
    int volume,
    int lastVolume,
    long withinMs)
    implements Serializable {

  /** Both bounds are included. */
  @JsonFormat(shape = JsonFormat.Shape.ARRAY)
  public record Prices(double low, double high) implements Serializable {
    /** Whether the quote's price is in this range. */
    public boolean hold(Quote quote) {
      return low <= quote.price && quote.price <= high;
    }
  }

  /** Both bounds are included. */
  @JsonFormat(shape = JsonFormat.Shape.ARRAY)
  public record Volumes(int low, int high) implements Serializable {
    /** Whether the quote's volume is in this range. */
    public boolean hold(Quote quote) {
      return low <= quote.volume && quote.volume <= high;
    }
  }

  /** Reads a file of JSON Lines. */
  public static List<Subscription> readAll(String file) throws IOException {
    return new ObjectMapper()
        .setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
        .readerFor(Subscription.class)
        .<Subscription>readValues(new File(file))
        .readAll();
  }

  /** The window for an engine that leaves out its end, which Surmise includes. */
  public long exclusiveWithinMs() {
    return withinMs + 1;
  }
}
