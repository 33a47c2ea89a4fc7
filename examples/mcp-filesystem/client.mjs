// Usage: node client.mjs INSTALLATION FOLDER TOOL ARGUMENTS [TOOL ARGUMENTS]...
// Starts the installation as an MCP server on FOLDER, calls each tool with its
// arguments in JSON, and prints each answer as a line of JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [installation, folder, ...calls] = process.argv.slice(2);
const client = new Client({ name: "example", version: "1.0.0" });
await client.connect(
  new StdioClientTransport({
    command: process.env.POSTERN || "postern",
    args: ["run", "--installation", installation, "--bind", `workspace=${folder}`],
    // The client passes few variables by itself, and postern needs POSTERN_STORE. None reaches the server.
    env: process.env,
  }),
);
try {
  for (let i = 0; i < calls.length; i += 2) {
    const answer = await client.callTool({ name: calls[i], arguments: JSON.parse(calls[i + 1]) });
    console.log(JSON.stringify({ failed: answer.isError === true, text: answer.content[0].text }));
  }
} finally {
  await client.close();
}
