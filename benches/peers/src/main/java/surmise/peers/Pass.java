package surmise.peers;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;

/** One timed reading of the quotes. */
public final class Pass {
  private static final OperatingSystemMXBean SYSTEM =
      ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

  private final JitThreads compiler;
  private boolean hasStopped;
  private long events;
  private long cpuNanos;
  private long compilingNanos;

  /** What a peer does for a pass. */
  public interface Work {
    /** Calls {@link Pass#countEvent} for each quote, and {@link Pass#stop} after the last row. */
    void run(Pass pass) throws Exception;
  }

  private Pass(JitThreads compiler) {
    this.compiler = compiler;
  }

  /** Makes a pass for each line of standard input, and answers with what it took. */
  public static void serve(String version, Work work) throws Exception {
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    JitThreads compiler = new JitThreads();
    while (requests.readLine() != null) {
      Pass pass = new Pass(compiler);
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
    if (!hasStopped) {
      hasStopped = true;
      cpuNanos += SYSTEM.getProcessCpuTime();
      compilingNanos += compiler.cpuNanos();
    }
  }
}
