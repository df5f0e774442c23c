// official_client.py on the official TypeScript client: `node official_client.cjs PLAN`. A visit may have its `options`.
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

async function run(visit) {
  const calls = [];
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} }, ...visit.options });
  client.setRequestHandler("elicitation/create", async ({ params }) => {
    calls.at(-1).forms.push(params.message);
    const answers = Object.entries(visit.answers).filter(([name]) => name in params.requestedSchema.properties);
    return { action: "accept", content: Object.fromEntries(answers) };
  });
  await client.connect(
    visit.url
      ? new StreamableHTTPClientTransport(new URL(visit.url))
      : new StdioClientTransport({ command: visit.command[0], args: visit.command.slice(1) }),
  );
  if (visit.command) {
    // The client drops progress that it reads from a pipe together with the reply, so give each message its own turn.
    const deliver = client.transport.onmessage;
    client.transport.onmessage = (...message) => setImmediate(deliver, ...message);
  }
  await client.listTools();
  for (const [name, args] of visit.calls) {
    const call = { forms: [], progress: [] };
    calls.push(call);
    const onprogress = ({ progress }) => call.progress.push(progress);
    const result = await client.callTool({ name, arguments: args }, { onprogress });
    call.text = result.content.map((block) => block.text).join("\n");
  }
  console.log(JSON.stringify({ revision: client.getNegotiatedProtocolVersion(), calls }));
  await client.close();
}

(async () => {
  for (const visit of JSON.parse(process.argv[2])) await run(visit);
})();
