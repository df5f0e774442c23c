"""Tools, prompts, resources and sampling in each model provider's format, and back. No provider's SDK is needed."""

from .budget import Budget
from .content import Media, MediaLimits, model_content
from .formats import AnthropicTools, GeminiTools, OpenAIChatTools, OpenAIResponsesTools
from .images import ImageLimit
from .messages import AnthropicMessages, GeminiMessages, OpenAIChatMessages, OpenAIResponsesMessages
from .pages import KeptResults
from .plain import plain_schema
from .toolbox import Toolbox, ToolCall

__all__ = [
    "AnthropicMessages",
    "AnthropicTools",
    "Budget",
    "GeminiMessages",
    "GeminiTools",
    "ImageLimit",
    "KeptResults",
    "Media",
    "MediaLimits",
    "OpenAIChatMessages",
    "OpenAIChatTools",
    "OpenAIResponsesMessages",
    "OpenAIResponsesTools",
    "ToolCall",
    "Toolbox",
    "model_content",
    "plain_schema",
]
