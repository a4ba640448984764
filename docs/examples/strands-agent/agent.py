"""An agent on the Strands SDK. It reads a prompt on stdin, works with the hands, and prints its answer."""

import os
import sys

from strands import Agent
from strands.models import BedrockModel, Model
from strands.tools.mcp import MCPClient


def model() -> Model:
    """Each SDK finds the brain's address and the placeholder key in its own variables."""
    if "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" in os.environ:
        return BedrockModel(model_id=os.environ["BH_MODEL"])
    from strands.models.openai import OpenAIModel

    return OpenAIModel(model_id=os.environ["BH_MODEL"])


with MCPClient(url=os.environ["BH_MCP_URL"]) as hands:
    agent = Agent(
        model=model(),
        tools=list(hands.list_tools_sync()),
        system_prompt=os.environ["BH_INSTRUCTIONS"],
        # The default handler prints as the model writes, and stdout is for the answer alone.
        callback_handler=None,
    )
    print(agent(sys.stdin.read()))
