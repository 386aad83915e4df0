//! Tests the routes for browsing: searching statements, their graph, reading from the end, and the console's files.

use serde_json::{Value, json};

use crate::support::{Scratch, Server, column};

/// Starts a server with two streams, thirty similar filters, and a reader of one of the filters.
fn start_with_many_statements() -> (Scratch, Server) {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let many =
        String::from_iter((0..30).map(|n| format!("CREATE SUBSCRIPTION over_{n} AS SELECT n FROM s WHERE n > {n};")));
    server.create(&format!(
        "CREATE STREAM s (n INT); CREATE STREAM \"Größe\" (n INT); {many}
         CREATE SUBSCRIPTION next AS SELECT n FROM over_3 WHERE n < 1.5 * 100"
    ));
    (scratch, server)
}

#[test]
fn statements_are_searched_by_name_text_kind_status_and_input() {
    let (_scratch, server) = start_with_many_statements();
    server.send("POST", "/v1/statements/over_7/pause", "");
    let found = |query: &str| {
        let page = server.get(&format!("/v1/statements?{query}")).json;
        let names =
            Vec::from_iter(page["statements"].as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()));
        (names.join(" "), page["total"].as_u64().unwrap(), page["next"].clone())
    };
    for (query, names) in [
        ("search=GR%C3%96", "Größe"),
        ("search=.5%20*", "next"),
        ("kind=stream", "s Größe"),
        ("status=paused", "over_7"),
        ("reads=OVER_3", "next"),
        ("search=over&kind=stream", ""),
    ] {
        assert_eq!(found(query), (names.to_owned(), names.split_whitespace().count() as u64, Value::Null), "{query}");
    }
    let (first, total, next) = found("search=over_2&limit=2");
    assert_eq!((&*first, total), ("over_2 over_20", 11));
    let (second, total, _) = found(&format!("search=over_2&limit=2&after={}", next.as_str().unwrap()));
    assert_eq!((&*second, total), ("over_21 over_22", 11));
    server.create("CREATE SUBSCRIPTION past AS SELECT n FROM \"Größe\" START FROM EARLIEST");
    assert_eq!(found("reads=Gr%C3%B6%C3%9Fe&kind=subscription").0, "past");
    server.get(&format!("/v1/statements?search={}", "x".repeat(1_001))).assert_refused(400, "at most 1000 bytes");
}

#[test]
fn the_graph_shows_similar_statements_as_one_node() {
    let (_scratch, server) = start_with_many_statements();
    let nodes = server.get("/v1/graph").json["nodes"].take();
    let found = Value::from_iter(
        nodes.as_array().unwrap().iter().map(|entry| json!([entry["name"], entry["count"], entry["reads"]])),
    );
    assert_eq!(
        found,
        json!([["s", 1, []], ["Größe", 1, []], ["over_0", 29, ["s"]], ["over_3", 1, ["s"]], ["next", 1, ["over_3"]]])
    );
}

#[test]
fn reading_can_begin_before_the_end() {
    let (_scratch, server) = start_with_many_statements();
    let last = |count: usize| server.get(&format!("/v1/streams/over_0/events?last={count}")).json;
    assert_eq!(last(3)["events"], json!([]));
    server.publish("s", "n\n1\nx\n2\n3\ny\n4\n");
    server.await_rows("over_0", 4);
    for (count, wanted) in [(0, json!([])), (2, json!([3, 4])), (4, json!([1, 2, 3, 4])), (9, json!([1, 2, 3, 4]))] {
        assert_eq!(column(last(count)["events"].as_array().unwrap(), "n"), wanted);
    }
    let mut end = last(0)["next"].as_str().unwrap().to_owned();
    server.publish("s", "n\n5\n");
    server.await_rows("over_0", 5);
    assert_eq!(column(&server.read_pages("/v1/streams/over_0/events", &mut end), "n"), json!([5]));
    assert_eq!(server.get("/v1/dead-letters?last=1").json["events"][0]["record"], "y");
    server.get("/v1/streams/s/events?last=1&after=0-0").assert_refused(400, "not both");
}

#[test]
fn reading_can_end_at_a_cursor() {
    let (_scratch, server) = start_with_many_statements();
    let page = |query: &str| server.get(&format!("/v1/streams/over_0/events?{query}"));
    let next = |query: &str| page(query).json["next"].as_str().unwrap().to_owned();
    let numbers = |query: String| column(page(&query).json["events"].as_array().unwrap(), "n");
    let start = next("last=0");
    server.publish("s", "n\n1\n2\n3\n4\n");
    server.await_rows("over_0", 4);
    let [first, third] = ["limit=1", "limit=3"].map(next);
    assert_eq!(numbers(format!("until={start}")), json!([]));
    assert_eq!(numbers(format!("until={third}")), json!([1, 2, 3]));
    assert_eq!(numbers(format!("after={first}&until={third}")), json!([2, 3]));
    assert_eq!(numbers(format!("after={}", next(&format!("until={third}")))), json!([4]));
    assert_eq!(page(&format!("after={third}&until={first}")).json, json!({"events": [], "next": third}));
    page("until=soon").assert_refused(400, "not a cursor");
    let pushed = [("Accept", "text/event-stream")];
    let reply = server.try_send("GET", &format!("/v1/streams/over_0/events?until={third}"), &pushed, b"");
    reply.unwrap().assert_refused(400, "is for pages");
}

#[test]
fn every_file_that_the_console_names_is_in_the_binary() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let names = regex::Regex::new(r#"(?m)(?:^import [^;]* from |(?:src|href)=)"([\w./]+)""#).unwrap();
    let mut unvisited = vec!["/".to_owned()];
    let mut seen = std::collections::BTreeSet::new();
    while let Some(path) = unvisited.pop() {
        let reply = server.get(&path);
        assert_eq!(reply.status, 200, "{path}");
        for name in names.captures_iter(&reply.text).map(|found| found[1].to_owned()) {
            let folder = path.rsplitn(if name.starts_with("..") { 3 } else { 2 }, '/').last().unwrap();
            let target = format!("{folder}/{}", name.trim_start_matches(['.', '/']));
            if seen.insert(target.clone()) {
                unvisited.push(target);
            }
        }
    }
    assert!(seen.len() > 20, "{seen:?}");
    server.get("/console/package.json").assert_refused(404, "no route");
}
