//! Diagnostics for `CREATE MODEL`, its contextual keywords, and its limits.

use surmise_lang::limits;

use crate::diagnostics::says;
use crate::program::{Program, STREAMS, accepted, columns, refused};

fn model(body: &str) -> String {
    format!("{STREAMS}CREATE MODEL out AS {body};")
}

#[test]
fn a_mistake_in_a_variable_is_explained() {
    for (variable, message, help) in [
        ("(a, »A)", "the state `A` is declared twice", ""),
        ("(»'a', b)", "expected a state's name", "double quotes"),
        ("(a, b) RULES (ELSE »(a = 0.33, b = 0.66))", "must sum to 1, but sum to 0.99", ""),
        ("(a, b) RULES (ELSE (a = »-0.5, b = 1.5))", "from 0 to 1", ""),
        ("(a, b) RULES (ELSE (a = 0.5, »a = 0.5))", "given twice", ""),
        ("(open, shut) RULES (IF PREV(v) IS »opne THEN shut)", "has no state `opne`", "did you mean `open`?"),
        ("(a, b) RULES (IF »w IS a THEN b)", "no variable `w`", "it has v"),
        ("(a, b) RULES (IF PREV(v) IS a »OR PREV(v) IS b THEN b)", "only joins", "a rule for each case"),
        ("(a, b) LEARN GIVEN () »RULES (ELSE a)", "one table", "LEARN WEIGHT"),
        ("(a, b) RULES (ELSE a) LEARN »GIVEN ()", "takes no GIVEN", ""),
        ("(a, b) RULES (ELSE a) »LEARN SHARED", "needs a WEIGHT", ""),
        ("(a, b) RULES (ELSE a) LEARN WEIGHT »0", "above 0", ""),
        ("(a, b) LEARN »WEIGHT 3", "that of a prior", ""),
        ("(a, b) LEARN GIVEN (PREV(v), PREV(»v))", "given twice", ""),
        ("(a, b) LEARN FORGET »0", "above 0", "1 forgets nothing"),
        ("(a, b) »RULE (ELSE a)", "but found `RULE`", "`RULES`"),
        ("(a, b) FROM »price > 1", "but this is BOOL", "CASE WHEN"),
        ("(a = TRIANGLE(0, 1, 2), »b) FROM price", "needs a membership", "TRAPEZOID"),
        ("(a = »TRIANGLE(0, 2, 1)) FROM price", "from least to greatest", ""),
        ("(a = »TRIANGLE(0, 1, 2, 3)) FROM price", "takes 3 corners, not 4", ""),
        ("(a = »TRIANGLE(0s, 1s, 2s)) FROM price", "must fit the observed FLOAT", ""),
        ("(a, b) FROM »p.symbol", "only `quotes` can be read here, not `p`", ""),
    ] {
        says(&model(&format!("FROM quotes VARIABLE v {variable} PREDICT v")), message, help);
    }
}

#[test]
fn a_mistake_in_a_clause_is_explained() {
    for (body, message, help) in [
        ("FROM quotes PREDICT »v", "has no variable `v`", "declare it with VARIABLE"),
        ("FROM quotes PARTITION BY symbol »WHERE price > 1", "a clause of a model", "right after FROM"),
        ("FROM quotes VARIABLE v (a) RULES (IF PREV(v) IS a THEN a »ELSE a) PREDICT v", "`,` between two rules", ""),
        ("FROM quotes VARIABLE v (a, b»)", "predicts nothing", "PREDICT"),
        ("FROM quotes VARIABLE v (a) PREDICT v »EMIT CHANGES", "a clause of a model", "put a subscription"),
        ("SELECT price AS »state FROM quotes VARIABLE v (a) PREDICT v", "of their own", "AS"),
        ("FROM quotes LOOKUP probes p ON »price VARIABLE v (a) PREDICT v", "`probes` has no column `price`", ""),
        (
            "FROM quotes VARIABLE u (a) LEARN GIVEN (v) VARIABLE »v (a) LEARN GIVEN (w) VARIABLE w (a) LEARN GIVEN (v) PREDICT u",
            "`v` depends on `w`, which depends on `v`",
            "PREV(v)",
        ),
    ] {
        says(&model(body), message, help);
    }
}

#[test]
fn model_keywords_are_names_elsewhere() {
    for body in [
        "FROM quotes variable VARIABLE next (is, true) FROM variable.symbol PREDICT next IS is",
        "FROM quotes PREDICT next CONFIDENCE 0 VARIABLE next (a) VARIABLE prev (a) RULES (IF prev(prev) IS a THEN a)",
        "FROM quotes lookup LOOKUP probes ON symbol PREDICT NEXT next VARIABLE next (a = TRIANGLE(-1, 0, 1)) FROM temp",
    ] {
        assert_eq!(columns(&accepted(&model(body))), ["state", "distribution", "time"]);
    }
    let everything = accepted(&model("SELECT * FROM quotes PARTITION BY Symbol VARIABLE v (a) PREDICT v"));
    assert_eq!(columns(&everything), ["Symbol", "ts", "price", "volume", "state", "distribution", "time"]);
}

#[test]
fn clauses_with_no_effect_are_warned_of() {
    let program = Program::of(&model(
        "FROM quotes VARIABLE v (a = TRIANGLE(0, 1, 2)) INITIAL a RULES (ELSE a, ELSE a) PREDICT v",
    ));
    let warnings: Vec<_> = program.warnings.iter().map(|warning| &warning.message[..14]).collect();
    assert_eq!(warnings, ["`v` has no FRO", "this rule neve", "INITIAL has no"]);
    let misspelt = Program::of(&model("FROM quotes VARIABLE v (up) FROM CASE WHEN price > 1 THEN 'upp' END PREDICT v"));
    assert!(misspelt.warnings[0].message.contains("names no state of `v`"));
}

#[test]
fn a_model_that_is_too_big_is_refused_with_its_size() {
    let chains = |count| {
        let chains: String = (0..count)
            .map(|index| format!("VARIABLE v{index} (a, b) FROM symbol LEARN GIVEN (PREV(v{index})) "))
            .collect();
        model(&format!("FROM quotes {chains} PREDICT v0"))
    };
    accepted(&chains(12));
    let error = refused(&chains(30));
    assert!(error.message.contains("too big for exact inference"), "{error:?}");
    assert!(error.help.unwrap().contains(&format!("has {} entries", 1_u64 << 31)));
    assert!(refused(&chains(limits::MAX_MODEL_VARIABLES)).message.contains("too big"));
    assert!(refused(&chains(limits::MAX_MODEL_VARIABLES + 1)).message.contains("too many variables"));
}

#[test]
fn a_hidden_variable_is_refused_only_if_no_swap_of_its_states_matters() {
    let sensor = |rules| format!("VARIABLE seen (x, y) FROM symbol {rules} PREDICT v");
    let learned = sensor("LEARN GIVEN (v)");
    let cycle = "RULES (IF PREV(v) IS a THEN b, IF PREV(v) IS b THEN c, ELSE a)";
    let sticky = "RULES (IF PREV(v) IS a THEN a, IF PREV(v) IS b THEN b, ELSE c)";
    for (table, sensor, is_symmetric) in [
        (sticky.to_owned(), &learned, true),
        (cycle.to_owned(), &learned, false),
        (format!("INITIAL c {sticky}"), &learned, false),
        ("INITIAL c LEARN GIVEN (PREV(v))".to_owned(), &learned, true),
        (sticky.to_owned(), &sensor("RULES (IF v IS c THEN x) LEARN WEIGHT 1"), false),
        (sticky.to_owned(), &sensor("RULES (IF v IS c THEN x, ELSE x) LEARN WEIGHT 1"), true),
        (sticky.to_owned(), &sensor("RULES (IF v IS c THEN x, ELSE x)"), false),
    ] {
        let text = model(&format!("FROM quotes VARIABLE v (a, b, c) {table} {sensor}"));
        if is_symmetric {
            assert!(refused(&text).message.contains("symmetric"), "{text}");
        } else {
            accepted(&text);
        }
    }
}
