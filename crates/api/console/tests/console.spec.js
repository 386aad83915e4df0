// Tests of the console in headless Chromium, each against a real node.

import AxeBuilder from "@axe-core/playwright";
import { expect } from "@playwright/test";
import { card, file, test } from "./rig.js";

test("a newcomer tries the example, sees why it matched, registers it and watches a row arrive", async ({
  page,
  node,
}) => {
  await node.start();
  await node.open("");
  await page.getByRole("link", { name: "Write the first" }).click();
  await expect(page.getByText("racks would be created; heating would be created")).toBeVisible();
  const events = await page.getByLabel("Its events as CSV or JSON").inputValue();
  await page.getByRole("button", { name: "Try it" }).click();
  await expect(page.getByText("1 row from 5 events")).toBeVisible();
  await card(page, "Rows").getByRole("button", { name: "09:06:00" }).click();
  const why = card(page, "Why it matched");
  await expect(why.locator(".dot")).toHaveCount(2);
  await expect(why.getByRole("row", { name: "Event 2 (hot) satisfied" })).toContainText("0.933");
  await expect(why.getByRole("row", { name: "got in the way" })).toContainText("0.885");
  const tried = await why.innerText();

  await page.getByRole("button", { name: "Register" }).click();
  await expect(page.getByText("racks has had no events.")).toBeVisible();
  await card(page, "How far events get").getByRole("link", { name: "racks" }).click();
  await page.getByLabel("CSV or JSON").fill(events);
  await page.getByRole("button", { name: "Publish" }).click();
  await expect(page.getByText("Published 5 events.")).toBeVisible();
  await page.goBack();
  await card(page, "Rows").getByRole("button", { name: "09:06:00" }).click();
  await expect(why).toHaveText(tried, { useInnerText: true });
});

test("events whose answer was lost are stored once", async ({ page, node }) => {
  await node.start();
  await node.post("statements", "CREATE STREAM s (n INT)");
  await node.open("statements?name=s");
  const keys = [];
  await page.route("**/streams/s/events*", async (route) => {
    if (route.request().method() !== "POST") return route.continue();
    keys.push(route.request().headers()["idempotency-key"]);
    const response = await route.fetch();
    return keys.length === 1 ? route.abort() : route.fulfill({ response });
  });
  await page.getByLabel("CSV or JSON").fill("n\n1");
  const publish = page.getByRole("button", { name: "Publish" });
  await publish.click();
  await expect(page.getByText("The node does not answer.")).toBeVisible();
  await publish.click();
  await expect(page.getByText("Published 1 event.")).toBeVisible();
  await publish.click();
  await expect.poll(() => keys.length).toBe(3);
  expect(keys[1]).toBe(keys[0]);
  expect(keys[2]).not.toBe(keys[0]);
  await expect(card(page, "Latest events").locator(".data")).toHaveCount(2);
});

test("mistakes and warnings are marked where they are", async ({ page, node }) => {
  await node.start();
  await node.post("statements", "CREATE STREAM s (n INT, t TEXT)");
  await node.open("write");
  const editor = page.getByLabel("Statements");
  await editor.fill("CREATE SUBSCRIPTION o AS\nSELECT n FROM s WHERE t = '😀😀' AND nn > 1");
  await expect(page.locator(".has-error")).toHaveText("nn");
  await expect(page.locator(".editor .keyword").first()).toHaveText("CREATE");
  await page.getByRole("button", { name: "line 2:" }).click();
  await page.keyboard.press("Delete");
  await expect(page.getByText("o would be created")).toBeVisible();
  // A condition that no index serves is warned of only among many statements.
  await node.post("statements", Array.from({ length: 100 }, (_, n) => `CREATE STREAM u${n} (n INT);`).join(""));
  await editor.fill("CREATE SUBSCRIPTION o AS SELECT n FROM s WHERE LENGTH(t) > 1");
  await expect(page.locator(".has-warning")).toHaveText("LENGTH");
  await node.post("streams/s/events", "n,t\n1,a\n2,bb");
  await page.keyboard.press("Control+Enter");
  await expect(page.getByText("1 row from 2 events")).toBeVisible();
});

test("pasted events go to a stream that is read, and they and an edit outlast a reload", async ({ page, node }) => {
  await node.start();
  const text = `CREATE SUBSCRIPTION o AS SELECT c.x FROM z a WHERE x = 1 THEN z spare? WHERE x = 98
    THEN ONE OF (z p WHERE x = 99, z q WHERE x = 5) THEN z c WHERE x < 1 WITHIN 1h EMIT ALL`;
  await node.post("statements", `CREATE STREAM first (n INT); CREATE STREAM z (x FLOAT); ${text}`);
  await node.open("write?edit=o");
  await page.getByLabel("Statements").fill(`${await page.getByLabel("Statements").inputValue()}-- more`);
  await page.getByLabel("Events that I paste").check();
  await expect(page.getByRole("option", { name: "first" })).toHaveCount(0);
  await page.getByLabel("Its events as CSV or JSON").fill("x\n1\n5");
  await page.reload();
  await expect(page.getByLabel("Statements")).toHaveValue(/-- more$/);
  await page.getByRole("button", { name: "Try it" }).click();
  await expect(page.getByText("No event has satisfied c in its turn")).toBeVisible();
  await page.getByLabel("Its events as CSV or JSON").fill("x\n1\n5\n0.9999999");
  await page.getByRole("button", { name: "Try it" }).click();
  await expect(card(page, "Rows")).toContainText("x: 0.9999999");
});

test("a silent subscription says where its events stop, and which are dead letters", async ({ page, node }) => {
  await node.start();
  await node.post(
    "statements",
    `CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT, n INT) WITH (idle = NEVER, lateness = 1s);
     CREATE SUBSCRIPTION o AS SELECT k FROM s a WHERE n = 1 THEN s b WHERE n > 99 PARTITION BY k WITHIN 1h`,
  );
  await node.post("streams/s/events", "ts,k,n\n10,1,1\n20,2,1\n30,1,5\n1,1,100\nsoon,1,1\n40,3,1");
  await node.open("statements?name=o");
  await expect(page.getByText("No event has satisfied b in its turn")).toBeVisible();
  await expect(page.getByText("Time has yet to pass 1 event")).toBeVisible();
  await expect(page.getByRole("row", { name: "s WHERE n > 99" }).getByRole("cell")).toHaveText([
    /b/,
    /99/,
    "0",
    "",
    "2",
  ]);
  await page.getByRole("group", { name: "Inputs" }).getByRole("link", { name: "2" }).click();
  await expect(page.locator("tbody tr")).toHaveCount(2);
  await page.getByLabel("Reason").selectOption("late");
  await expect(page.locator("tbody tr")).toHaveText([/the event is late/]);
});

test("a stream's page shows its learned time, a fast clock, and a publish's late events", async ({ page, node }) => {
  await node.start();
  await node.post(
    "statements",
    `CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms');
     CREATE SUBSCRIPTION o AS SELECT COUNT(*) AS n FROM s WINDOW TUMBLE(1m)`,
  );
  await node.open("statements?name=s");
  const publish = async (/** @type {number[]} */ ...seconds) => {
    await page.getByLabel("CSV or JSON").fill(["ts", ...seconds.map((it) => Date.now() + 1_000 * it)].join("\n"));
    await page.getByRole("button", { name: "Publish" }).click();
  };
  await page.getByLabel("This completes the history").check();
  await publish(-3_600, 600);
  await expect(page.getByText("lateness 1s (learned)")).toBeVisible();
  await expect(page.getByText("A clock is fast: partition 0 has events dated 10m ahead.")).toBeVisible();
  await expect(page.getByText("waits for the clock to reach the events of partition 0")).toBeVisible();
  await expect(page.getByText("complete", { exact: true })).toBeVisible();
  await publish(-7_200, 0);
  await expect(page.getByText("Published 2 events, 1 late.")).toBeVisible();
});

test("many statements are paged, searched and drawn as one", async ({ page, node }) => {
  await node.start();
  const many = Array.from(
    { length: 5_000 },
    (_, n) => `CREATE SUBSCRIPTION over_${n} AS SELECT n FROM s WHERE n > ${n};`,
  );
  await node.post("statements", `CREATE STREAM s (n INT); ${many.join("")}`);
  await node.open("graph");
  const held = new Promise((resolve) => page.route(/v1\/statements\?.*limit=50/, resolve, { times: 1 }));
  await page.getByRole("link", { name: "5,000 × subscription" }).click();
  const listing = await held;
  await expect(page.getByText("Loading…")).toBeVisible();
  await expect(page.getByRole("button", { name: "Next" })).toBeDisabled();
  await listing.continue();
  await page.getByRole("button", { name: "Next" }).click();
  await expect(page.getByText("51 to 100 of 5,000 statements")).toBeVisible();
  await page.getByRole("searchbox").fill("N > 4321");
  await expect(page.locator("tbody tr")).toHaveText([/over_4321/]);
  await page.reload();
  await page.getByRole("link", { name: "over_4321" }).click();
  page.on("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Pause" }).click();
  await expect(page.getByText("It is paused")).toBeVisible();
  await page.getByRole("button", { name: "Delete" }).click();
  await expect(page.getByText("of 5,000 statements")).toBeVisible();
});

test("text stays text, and a large integer keeps its digits", async ({ page, node }) => {
  const markup = '<img src=x onerror="throw 1">';
  const name = "<b>a&name=b#?/%</b>";
  await node.start();
  await node.post(
    "statements",
    `CREATE STREAM s (n INT, "<i>" TEXT); CREATE SUBSCRIPTION "${name}" AS SELECT * FROM s "<u>"`,
  );
  const text = JSON.stringify(markup);
  await node.post("streams/s/events", `{"n":9007199254740993,"<i>":${text}}\n{"n":${text}}`);
  const isInert = () => expect(page.locator("main :is(img, i, u)")).toHaveCount(0);
  await node.open("graph");
  await page.getByRole("link", { name }).click();
  await expect(card(page, "Rows").getByRole("cell")).toHaveText([/20/, "1", "9007199254740993", markup]);
  await card(page, "Rows").getByRole("button").first().click();
  await expect(card(page, "Why it matched").getByRole("cell", { name: "<u>" })).toBeVisible();
  await isInert();
  for (const route of ["dead-letters", "statements?name=s"]) {
    await node.open(route);
    await expect(page.getByText("<img src=x").first()).toBeVisible();
    await isInert();
  }
});

test("it asks for a token, and works by keyboard alone", async ({ page, node }) => {
  const admin = node.token("ops", "--role", "admin");
  const team = node.token("team", "--role", "subscriber", "--streams", "s*");
  await node.start("--tokens-file", "tokens.toml");
  await node.post(
    "statements",
    "CREATE STREAM s (n INT); CREATE STREAM hidden (n INT); CREATE SUBSCRIPTION some AS SELECT n FROM s",
    admin,
  );
  await node.post("streams/s/events", "n\n1\n2", admin);
  await node.open("");
  const enter = async (text) => {
    await expect(page.getByLabel("Token", { exact: true })).toBeFocused();
    await page.keyboard.type(`${text}\n`);
  };
  const tabTo = async (locator) => {
    await expect(locator).toBeVisible();
    for (let presses = 0; !(await locator.evaluate((it) => it === document.activeElement)); presses++) {
      expect(presses).toBeLessThan(40);
      await page.keyboard.press("Tab");
    }
  };
  await enter("wrong");
  await expect(page.getByText("does not know that token")).toBeVisible();
  await enter(team);
  await expect(page.locator("tbody tr")).toHaveCount(2);
  await tabTo(page.getByRole("link", { name: "some" }));
  await page.keyboard.press("Enter");
  await expect(card(page, "Rows").locator("tbody tr")).toHaveCount(2);
  await tabTo(card(page, "Rows").locator("tbody button").first());
  await page.keyboard.press("ArrowDown");
  await node.post("streams/s/events", "n\n3", admin);
  await expect(page.getByRole("button", { name: "Show newer rows" })).toBeVisible();
  await page.keyboard.press("Enter");
  await expect(card(page, "Why it matched").locator("p.data")).toHaveText("n: 1");
  await node.open("cluster");
  await expect(page.getByRole("alert")).toContainText("`team` is a subscriber");
  await page.getByRole("button", { name: "Forget the token" }).click();
  await expect(page.getByRole("heading", { name: "Sign in" })).toBeVisible();
});

test("a draft does not outlast the token that it was written under", async ({ page, node }) => {
  const [first, second] = ["first", "second"].map((name) => node.token(name, "--role", "admin"));
  await node.start("--tokens-file", "tokens.toml");
  const signIn = async (token) => {
    await page.getByLabel("Token", { exact: true }).fill(token);
    await page.keyboard.press("Enter");
  };
  const editor = card(page, "CEPSL").locator("textarea");
  await node.open("write");
  await signIn(first);
  await editor.fill("CREATE STREAM secret_plan (n INT);");
  await page.getByLabel("Its events as CSV or JSON").fill("secret_events");
  await page.reload();
  await expect(editor).toHaveValue(/secret_plan/);

  await page.evaluate(() => sessionStorage.setItem("surmise.token", "revoked"));
  await page.reload();
  await signIn(second);
  await expect(editor).toHaveValue(/CREATE STREAM racks/);
  expect(await page.evaluate(() => JSON.stringify(sessionStorage))).not.toContain("secret");
});

test("every page has its contents and passes the accessibility checks, in light and dark", async ({
  page,
  node,
}, info) => {
  await node.start("--rows", "2", "--columns", "2");
  await node.post("statements", file("tests/stored/program.cepsl"));
  await node.post("streams/s/events", `${file("tests/stored/events.jsonl")}{"ts":"soon"}`);
  const pages = {
    statements: ["tbody tr", 15],
    "statements?name=mood": ["[aria-label=Belief] .line", 2],
    "statements?name=steady": ["figure", 2],
    "statements?name=s": ["tbody tr", 15],
    write: [".editor", 1],
    graph: [".node.is-model", 1],
    "usage?by=output": ["[aria-label=Owners] tbody tr", 1],
    cluster: [".cell:has-text('node-1')", 4],
    "dead-letters": ["tbody tr", 1],
  };
  const backgrounds = new Set();
  for (const theme of ["light", "dark"]) {
    for (const [route, [selector, count]] of Object.entries(pages)) {
      await node.open(route);
      await page.getByLabel("Theme").selectOption(theme);
      await expect(page.locator(selector)).toHaveCount(count);
      if (route.includes("mood")) await page.locator(".rows tbody button").nth(2).click();
      if (route.includes("mood")) await expect(page.locator(".timeline")).toBeVisible();
      const { violations } = await new AxeBuilder({ page }).withTags(["wcag2a", "wcag2aa"]).analyze();
      expect(
        violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
        route,
      ).toEqual([]);
      await page.screenshot({ path: info.outputPath(`${theme}-${route.replace(/\W/g, "-")}.png`), fullPage: true });
    }
    backgrounds.add(await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor));
  }
  expect(backgrounds.size).toBe(2);
});

test("the demo's rows keep coming, and a node that stops is reported", async ({ page, node }, info) => {
  await node.start("--demo");
  await node.open("cluster");
  await expect(page.getByText(/[1-9]\d* events\/s/)).toBeVisible();
  await node.open("statements?name=overheating");
  await expect(card(page, "Rows").locator("tbody tr").nth(5)).toBeVisible({ timeout: 80_000 });
  await card(page, "Rows").locator("tbody button").nth(1).click();
  await expect(card(page, "Why it matched").locator(".dot")).toHaveCount(2);
  await page.screenshot({ path: info.outputPath("console.png"), fullPage: true });
  await node.stop();
  await expect(page.getByRole("alert").first()).toContainText("does not answer");
});
