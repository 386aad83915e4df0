//! Fuzzes the snapshot reader, which must restore or refuse any bytes without a panic. The corpus is seeded with a
//! snapshot that has every kind of state.
#![no_main]

use std::sync::LazyLock;

use surmise_engine::{Catalog, Change};
use surmise_fuzz::{engine_of, exercise};

const PROGRAM: &str = "
    CREATE STREAM s (ts TIMESTAMP, k TEXT, n INT, x FLOAT);
    CREATE SUBSCRIPTION rise AS SELECT a.x FROM s a THEN ANY s b+ WHERE x > a.x THEN NOT s c WHERE n > 5 PARTITION BY k WITHIN 1m;
    CREATE SUBSCRIPTION first AS SELECT a.x FROM s a THEN s b WHERE n = a.n AND x < 0 WITHIN 1m EMIT FIRST;
    CREATE SUBSCRIPTION mean AS SELECT AVG(x) AS x, COUNT(DISTINCT n) AS n FROM s PARTITION BY k WINDOW SLIDING(1m);
    CREATE SUBSCRIPTION bars AS SELECT MAX(x) AS x FROM mean WINDOW HOP(1m, 20s);
    CREATE SUBSCRIPTION change AS SELECT x - LAG(x) AS step FROM s EMIT CHANGES;
    CREATE SUBSCRIPTION near AS SELECT a.x FROM s a JOIN s b WITHIN 5s;
    CREATE TIMING soon AS FROM s a, s b WHERE n > 5 WITHIN 1m REQUIRE t: b <= a + 30s;
    CREATE MODEL m AS FROM s VARIABLE v (a, b) FROM k LEARN GIVEN (PREV(v)) PREDICT v;
    CREATE MONITOR watch AS FROM s VALUE x PER k REQUIRE low: EACH BETWEEN 0 AND 3;
    CREATE RECOVERY r AS INPUT a = INTERPOLATE(s.x) EVERY 1s WITHIN 5s ERROR a SIGNATURE normal: 0 WINDOW ROWS(3) THRESHOLD 1;";

static CHANGE: LazyLock<Change> = LazyLock::new(|| Catalog::default().propose(PROGRAM).unwrap().change);

libfuzzer_sys::fuzz_target!(
    init: {
        let mut engine = engine_of(&CHANGE);
        exercise(&mut engine, &CHANGE);
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/snapshot/seed"), engine.snapshot()).unwrap();
    },
    |bytes: &[u8]| {
        _ = engine_of(&CHANGE).restore(bytes);
    }
);
