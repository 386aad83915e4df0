package surmise.peers;

import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** The JVM's compiler threads, which must be of a fixed number. Only Linux tells their CPU time. */
final class JitThreads {
  private static final long NANOS_PER_TICK = 10_000_000;

  private final List<Path> stats = new ArrayList<>();

  JitThreads() throws IOException {
    try (DirectoryStream<Path> threads = Files.newDirectoryStream(Path.of("/proc/self/task"))) {
      for (Path thread : threads) {
        if (Files.readString(thread.resolve("comm")).contains("CompilerThre")) {
          stats.add(thread.resolve("stat"));
        }
      }
    }
    if (stats.isEmpty()) {
      throw new IOException("this JVM has no compiler threads with HotSpot's names");
    }
  }

  long cpuNanos() throws IOException {
    long ticks = 0;
    for (Path stat : stats) {
      String text = Files.readString(stat);
      String[] afterName = text.substring(text.lastIndexOf(')') + 2).split(" ");
      ticks += Long.parseLong(afterName[11]) + Long.parseLong(afterName[12]);
    }
    return ticks * NANOS_PER_TICK;
  }
}
