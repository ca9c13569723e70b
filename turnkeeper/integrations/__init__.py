"""MCP, documents, mail and the web. Each is imported only when it is used."""
