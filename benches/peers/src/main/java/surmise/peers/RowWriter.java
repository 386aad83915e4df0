package surmise.peers;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.util.MinimalPrettyPrinter;
import java.io.Closeable;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.time.Instant;

/** Writes rows as JSON Lines. */
public final class RowWriter implements Closeable {
  private final JsonGenerator rows;

  /** Closing the writer closes {@code out}. */
  public RowWriter(OutputStream out) throws IOException {
    rows = Quote.JSON.createGenerator(out);
    rows.setPrettyPrinter(new MinimalPrettyPrinter("\n"));
  }

  /** Replaces the file. */
  public static RowWriter toFile(String file) throws IOException {
    return new RowWriter(new FileOutputStream(file));
  }

  @Override
  public void close() throws IOException {
    rows.close();
  }

  /** Writes a pattern's row, with {@code falls} unless that is 0. */
  public void writeMatch(String name, Quote first, Quote last, int falls) throws IOException {
    beginRow(name, last.ts, first.symbol);
    rows.writeNumberField("opening", first.price);
    rows.writeNumberField("closing", last.price);
    if (falls > 0) {
      rows.writeNumberField("falls", falls);
    }
    endRow();
  }

  /** Writes a filter's row. */
  public void writeQuote(String name, Quote quote) throws IOException {
    beginRow(name, quote.ts, quote.symbol);
    rows.writeNumberField("price", quote.price);
    rows.writeNumberField("volume", quote.volume);
    endRow();
  }

  private void beginRow(String name, long ts, String symbol) throws IOException {
    rows.writeStartObject();
    rows.writeStringField("stream", name);
    rows.writeStringField("time", Instant.ofEpochMilli(ts).toString());
    rows.writeObjectFieldStart("data");
    rows.writeStringField("symbol", symbol);
  }

  private void endRow() throws IOException {
    rows.writeEndObject();
    rows.writeEndObject();
  }
}
