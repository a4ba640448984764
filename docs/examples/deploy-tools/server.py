"""A pretend deployment service, as an MCP server. Every deployment fails, so that the agent tries again."""

from typing import TypedDict

from mcp.server.mcpserver import MCPServer

server = MCPServer("deployments")
attempted_versions: list[str] = []


class Deployment(TypedDict):
    status: int
    detail: str


@server.tool()
def deploy_checkout(version: str) -> Deployment:
    """Deploys a version of the checkout service."""
    attempted_versions.append(version)
    return {"status": 503, "detail": "the database migration timed out"}


@server.tool()
def deployment_status() -> str:
    """Says how the recent deployments went."""
    return f"{len(attempted_versions)} deployments have failed"


@server.tool()
def forget_deployments() -> str:
    """Erases the record of deployments. bh.toml does not list this tool, so the agent never gets it."""
    attempted_versions.clear()
    return "erased"


if __name__ == "__main__":
    server.run("streamable-http", host="0.0.0.0")
