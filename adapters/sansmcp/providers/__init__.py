"""A server's tools in the formats of the models' providers, and the way back. No provider's SDK is needed."""

from .budget import Budget
from .content import Media, MediaLimits, model_content
from .formats import AnthropicTools, GeminiTools, OpenAIChatTools, OpenAIResponsesTools
from .images import ImageLimit
from .pages import KeptResults
from .plain import plain_schema
from .toolbox import Toolbox, ToolCall

__all__ = [
    "AnthropicTools",
    "Budget",
    "GeminiTools",
    "ImageLimit",
    "KeptResults",
    "Media",
    "MediaLimits",
    "OpenAIChatTools",
    "OpenAIResponsesTools",
    "ToolCall",
    "Toolbox",
    "model_content",
    "plain_schema",
]
