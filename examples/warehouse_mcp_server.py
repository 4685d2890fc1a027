"""The company's warehouse and ticket desk as an MCP server on stdio, with no tracing code."""

import company
from mcp.server.mcpserver import MCPServer

server = MCPServer("warehouse", log_level="WARNING")
server.add_tool(company.run_sql)
server.add_tool(company.create_ticket)

if __name__ == "__main__":
    server.run()
