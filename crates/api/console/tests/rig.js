// The fixture `node`, which gives each test a server of its own. It fails the test if the page throws, breaks its
// content security policy, or sends a request to another address.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { test as base, expect } from "@playwright/test";

const ROOT = fileURLToPath(new URL("../../../..", import.meta.url));
const BINARY = resolve(ROOT, process.env.BINARY ?? "target/debug/surmise");

/** Reads a file by its path from the repository's root. */
export const file = (path) => readFileSync(join(ROOT, path), "utf8");

async function serve(folder, flags) {
  const arguments_ = ["serve", "--listen", "127.0.0.1:0", "--node-name", "node-1", ...flags];
  const child = spawn(BINARY, arguments_, { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  await expect.poll(() => log).toContain("listening on");
  const url = log.match(/listening on (http:\/\/[\d.:]+)/)[1];
  await expect.poll(async () => (await fetch(`${url}/readyz`)).status).toBe(200);
  return { child, url };
}

export const test = base.extend({
  node: async ({ page }, use) => {
    const folder = mkdtempSync(join(tmpdir(), "surmise-"));
    const faults = [];
    let server;
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("request", (request) => {
      if (!request.url().startsWith(server.url)) faults.push(request.url());
    });
    page.on("console", (message) => {
      if (/Content Security|Trusted/.test(message.text())) faults.push(message.text());
    });
    const node = {
      token: (...flags) =>
        execFileSync(BINARY, ["token", ...flags], { cwd: folder, stdio: "pipe" })
          .toString()
          .trim(),
      start: async (...flags) => (server = await serve(folder, flags)),
      open: (route) => page.goto(`${server.url}/#/${route}`),
      async post(route, body, token) {
        const headers = token ? { authorization: `Bearer ${token}` } : {};
        const answer = await fetch(`${server.url}/v1/${route}`, { method: "POST", body, headers });
        expect(answer.ok, await answer.text()).toBe(true);
      },
      async stop() {
        if (server?.child.exitCode === null && server.child.kill()) await once(server.child, "exit");
      },
    };
    await use(node);
    await page.close();
    await node.stop();
    rmSync(folder, { recursive: true });
    expect(faults).toEqual([]);
  },
});

/** Locates the card with this title. */
export const card = (page, title) => page.locator("section", { has: page.getByRole("heading", { name: title }) });
