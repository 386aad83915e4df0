package surmise.peers;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.StreamReadFeature;
import java.io.IOException;

/** An event. Public fields make it a POJO to Flink and an event type to Esper. */
public final class Quote {
  public static final JsonFactory JSON =
      JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();

  public long ts;
  public String symbol;
  public double price;
  public int volume;
  public String venue;

  /** Reads the next quote, or gives null at the end. */
  public static Quote read(JsonParser parser) throws IOException {
    if (parser.nextToken() == null) {
      return null;
    }
    Quote quote = new Quote();
    for (String field = parser.nextFieldName(); field != null; field = parser.nextFieldName()) {
      parser.nextToken();
      switch (field) {
        case "ts" -> quote.ts = parser.getLongValue();
        case "symbol" -> quote.symbol = parser.getText();
        case "price" -> quote.price = parser.getDoubleValue();
        case "volume" -> quote.volume = parser.getIntValue();
        case "venue" -> quote.venue = parser.getText();
        default -> parser.skipChildren();
      }
    }
    return quote;
  }
}
