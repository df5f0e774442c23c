// node drive.cjs HOST FOLDER PAGE SERVER: run scenarios.py in Pyodide on "node" or in "chromium", and there use the
// example page too. The last line of output is JSON: what came of each scenario, and what the page showed.
const { execFileSync } = require("node:child_process");
const { readFileSync } = require("node:fs");
const { startFronts } = require("./fronts.cjs");

const [host, folder, pageUrl, server] = process.argv.slice(2);
const scenarios = readFileSync(`${__dirname}/scenarios.py`, "utf8");
const programFor = (fronts) => `${scenarios}\nFRONTS |= ${JSON.stringify(fronts)}\nawait run_all("${server}", "${host}")`;

async function onNode() {
  const { loadPyodide } = require("pyodide");
  const pyodide = await loadPyodide({ indexURL: `${folder}/pyodide`, packages: ["micropip"] });
  await pyodide.pyimport("micropip").install.callKwargs("sansmcp", { index_urls: `${pageUrl}/packages` });
  return { scenarios: JSON.parse(await pyodide.runPythonAsync(programFor({}))) };
}

async function usePage(page) {
  const shown = {};
  async function call(name, path, tool, args, meanwhile) {
    await page.fill("#server", server + path);
    await page.fill("#tool", tool);
    await page.fill("#arguments", JSON.stringify(args));
    const before = await page.textContent("#output");
    await page.click("#call");
    await meanwhile?.();
    await page.waitForFunction((old) => !controls.disabled && output.textContent !== old, before);
    shown[name] = await page.textContent("#output");
  }
  await call("result", "/mcp", "add", { a: 19, b: 23 });
  await call("forms", "/mcp", "order", {}, async () => {
    for (const [name, value] of Object.entries({ title: "Dune", copies: "2" })) {
      await page.fill(`dialog[open] [name=${name}]`, value);
      await page.click("#accept");
    }
  });
  await call("cancelled", "/mcp", "slow", { seconds: 600 }, async () => {
    await page.waitForSelector("#output:text('started')");
    await page.click("#cancel");
  });
  await call("refused", "/no-cors", "add", {});
  return shown;
}

async function inChromium() {
  const browser = await require("playwright-core").chromium.launch({
    executablePath: execFileSync("which", ["chromium-headless-shell"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  try {
    const page = await browser.newPage({ ignoreHTTPSErrors: true }); // the fronts' certificate is made for the run
    page.setDefaultTimeout(120_000); // only a bound: a loaded machine may be very slow
    page.on("console", (message) => console.error(message.text()));
    page.on("pageerror", (error) => console.error(error.message));
    await page.goto(pageUrl);
    const shown = await usePage(page);
    const program = programFor(await startFronts(`${folder}/front.pem`, server));
    return { shown, scenarios: JSON.parse(await page.evaluate((text) => pyodide.runPythonAsync(text), program)) };
  } finally {
    await browser.close();
  }
}

(host === "node" ? onNode() : inChromium()).then(
  // A timer of Python's that is still pending would keep Node.js alive.
  (report) => process.stdout.write(`${JSON.stringify(report)}\n`, () => process.exit(0)),
  (error) => {
    console.error(error.message);
    process.exit(1);
  },
);
