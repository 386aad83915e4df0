package surmise.peers;

import com.fasterxml.jackson.core.JsonEncoding;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.util.MinimalPrettyPrinter;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.time.Instant;

/** One timed reading of the quotes, and the rows that it writes. */
public final class Pass {
  private static final OperatingSystemMXBean SYSTEM =
      ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

  private final JitThreads compiler;
  private final JsonGenerator rows;
  private long events;
  private long cpuNanos;
  private long compilingNanos;

  /** What a peer does for a pass. */
  public interface Work {
    /** Calls {@link Pass#countEvent} for each quote, and {@link Pass#stop} after the last row. */
    void run(Pass pass) throws Exception;
  }

  private Pass(String rowsFile, JitThreads compiler) throws IOException {
    this.compiler = compiler;
    rows = Quote.JSON.createGenerator(new File(rowsFile), JsonEncoding.UTF8);
    rows.setPrettyPrinter(new MinimalPrettyPrinter("\n"));
  }

  /** Makes a pass for each line of standard input, and answers with what it took. */
  public static void serve(String version, String rowsFile, Work work) throws Exception {
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    JitThreads compiler = new JitThreads();
    while (requests.readLine() != null) {
      Pass pass = new Pass(rowsFile, compiler);
      work.run(pass);
      System.out.println(
          JsonNodeFactory.instance
              .objectNode()
              .put("version", version + " on Java " + Runtime.version().feature())
              .put("events", pass.events)
              .put("cpu_seconds", (pass.cpuNanos - pass.compilingNanos) / 1e9)
              .put("compiling_seconds", pass.compilingNanos / 1e9));
    }
  }

  /** The first event starts the clock, so that neither start-up nor its garbage is counted. */
  public void countEvent() throws IOException {
    if (events++ == 0) {
      System.gc();
      cpuNanos -= SYSTEM.getProcessCpuTime();
      compilingNanos -= compiler.cpuNanos();
    }
  }

  /** Only the first call counts. */
  public void stop() throws IOException {
    if (!rows.isClosed()) {
      rows.close();
      cpuNanos += SYSTEM.getProcessCpuTime();
      compilingNanos += compiler.cpuNanos();
    }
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
