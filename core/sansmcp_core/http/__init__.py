"""HTTP itself, with no MCP in it: exchanges, connections, cookies, redirects and OAuth."""
