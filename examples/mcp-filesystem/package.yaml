# Needs Node.js 20 or later, and `npm ci --ignore-scripts` in this folder first.
# docs/installations-reference.md shows it in use.
name: mcp-filesystem
command: [/usr/bin/node, /package/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js, /workspace]
files: .
mounts:
  workspace: {at: /workspace, access: write}
