package surmise.peers.flink;

import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.runtime.util.EnvironmentInformation;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import surmise.peers.Pass;
import surmise.peers.Quote;
import surmise.peers.RowWriter;

/** Flink SQL on a file: one job for each pass, which finds the V shapes in each symbol's price. */
public final class SqlMain {
  private static final String QUERY =
      """
      SELECT * FROM quotes MATCH_RECOGNIZE (
        PARTITION BY symbol ORDER BY rowtime
        MEASURES B.ts AS ended, A.price AS opening, B.price AS closing, COUNT(D.price) AS falls
        ONE ROW PER MATCH AFTER MATCH SKIP PAST LAST ROW
        PATTERN (A D{2,} U+ B) WITHIN INTERVAL '1' MINUTE
        DEFINE D AS D.price < COALESCE(LAST(D.price, 1), A.price),
          U AS U.price > COALESCE(LAST(U.price, 1), D.price) AND U.price <= A.price,
          B AS B.price > A.price)
      """;

  /** Flink serializes its functions, but runs them in this process. */
  private static volatile RowWriter rows;

  private SqlMain() {}

  /** Takes the files of the subscriptions, which it does not read, the quotes and the rows. */
  public static void main(String[] files) throws Exception {
    Pass.serve(
        EnvironmentInformation.getVersion(),
        pass -> {
          try (RowWriter file = RowWriter.toFile(files[2])) {
            rows = file;
            runJob(files[1], pass);
          }
        });
  }

  private static void runJob(String quotesFile, Pass pass) throws Exception {
    var job = StreamExecutionEnvironment.createLocalEnvironment(1, Jobs.settings());
    var tables = StreamTableEnvironment.create(job);
    Schema schema =
        Schema.newBuilder()
            .columnByMetadata("rowtime", "TIMESTAMP_LTZ(3)")
            .watermark("rowtime", "SOURCE_WATERMARK()")
            .build();
    tables.createTemporaryView("quotes", QuoteFile.read(job, quotesFile, 1, pass), schema);
    tables.toDataStream(tables.sqlQuery(QUERY)).map(new WriteRows(), Types.VOID);
    job.execute();
  }

  private static final class WriteRows extends RichMapFunction<Row, Void> {
    private static final long serialVersionUID = 1;

    @Override
    public Void map(Row row) throws Exception {
      Quote first = new Quote();
      first.symbol = row.getFieldAs("symbol");
      first.price = row.getFieldAs("opening");
      Quote last = new Quote();
      last.ts = row.getFieldAs("ended");
      last.price = row.getFieldAs("closing");
      rows.writeMatch("v_shape_0", first, last, Math.toIntExact(row.getFieldAs("falls")));
      return null;
    }

    @Override
    public void close() throws Exception {
      QuoteFile.stopPass();
    }
  }
}
