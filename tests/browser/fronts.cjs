// Two TLS proxies in front of the MCP server, with HTTP/2 and without. The first time that one reads a request with
// "hang up once" in it, it closes its connections with no answer.
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const https = require("node:https");
const { buffer } = require("node:stream/consumers");

const without = (headers, unwanted) => Object.fromEntries(Object.entries(headers).filter(([name]) => !unwanted.test(name)));

async function startFront(create, pem, server) {
  const sockets = [];
  const seen = new Set();
  const front = create({ key: pem, cert: pem }, async (request, response) => {
    const body = await buffer(request).catch(() => "");
    if (body.includes("hang up once") && !seen.has(`${body}`)) {
      seen.add(`${body}`);
      return sockets.splice(0).forEach((socket) => socket.destroy());
    }
    const headers = without(request.headers, /^(:|host$)/);
    const onward = http.request(server + request.url, { method: request.method, headers, agent: false }, (answer) => {
      response.writeHead(answer.statusCode, without(answer.headers, /^(connection|transfer-encoding)$/));
      answer.pipe(response);
    });
    onward.on("error", () => response.destroy()).end(body);
    response.on("close", () => onward.destroy());
  });
  front.on("secureConnection", (socket) => sockets.push(socket));
  await once(front.listen(0, "127.0.0.1"), "listening");
  return `https://127.0.0.1:${front.address().port}`;
}

exports.startFronts = async (pemFile, server) => ({
  http1: await startFront(https.createServer, readFileSync(pemFile), server),
  http2: await startFront(http2.createSecureServer, readFileSync(pemFile), server),
});
