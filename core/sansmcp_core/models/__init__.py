"""The protocol's objects and constants, the same in every revision. Each file loads when a name of it is first used."""

from typing import TYPE_CHECKING

from sansmcp_core.lazy import export_lazily

if TYPE_CHECKING:
    from sansmcp_core.protocol.errors import (
        AUTH_FAILED as AUTH_FAILED,
        CALL_CANCELLED as CALL_CANCELLED,
        CONNECT_FAILED as CONNECT_FAILED,
        CONNECTION_CLOSED as CONNECTION_CLOSED,
        HEADER_MISMATCH as HEADER_MISMATCH,
        HTTP_FAILED as HTTP_FAILED,
        INPUT_REQUIRED as INPUT_REQUIRED,
        INTERNAL_ERROR as INTERNAL_ERROR,
        INVALID_PARAMS as INVALID_PARAMS,
        INVALID_REQUEST as INVALID_REQUEST,
        LIMIT_EXCEEDED as LIMIT_EXCEEDED,
        METHOD_NOT_FOUND as METHOD_NOT_FOUND,
        MISSING_REQUIRED_CLIENT_CAPABILITY as MISSING_REQUIRED_CLIENT_CAPABILITY,
        PARSE_ERROR as PARSE_ERROR,
        PROTOCOL_VIOLATED as PROTOCOL_VIOLATED,
        REDIRECT_REFUSED as REDIRECT_REFUSED,
        REQUEST_TIMEOUT as REQUEST_TIMEOUT,
        TOOL_FAILED as TOOL_FAILED,
        TOOL_REFUSED as TOOL_REFUSED,
        UNSUPPORTED_PROTOCOL_VERSION as UNSUPPORTED_PROTOCOL_VERSION,
        URL_ELICITATION_REQUIRED as URL_ELICITATION_REQUIRED,
    )

    from .answers import ErrorData as ErrorData
    from .base import Model as Model, model as model
    from .capabilities import (
        CompletionsCapability as CompletionsCapability,
        LoggingCapability as LoggingCapability,
        PromptsCapability as PromptsCapability,
        ResourcesCapability as ResourcesCapability,
        ServerCapabilities as ServerCapabilities,
        ToolsCapability as ToolsCapability,
    )
    from .common import (
        EmptyResult as EmptyResult,
        Icon as Icon,
        IconTheme as IconTheme,
        Implementation as Implementation,
        ProgressToken as ProgressToken,
        RequestId as RequestId,
        Result as Result,
        Role as Role,
    )
    from .completion import (
        CompleteRequestParams as CompleteRequestParams,
        CompleteResult as CompleteResult,
        Completion as Completion,
        CompletionArgument as CompletionArgument,
        CompletionContext as CompletionContext,
        PromptReference as PromptReference,
        ResourceTemplateReference as ResourceTemplateReference,
    )
    from .constants import (
        CLIENT_CAPABILITIES_META_KEY as CLIENT_CAPABILITIES_META_KEY,
        CLIENT_INFO_META_KEY as CLIENT_INFO_META_KEY,
        HANDSHAKE_PROTOCOL_VERSIONS as HANDSHAKE_PROTOCOL_VERSIONS,
        JSONRPC_VERSION as JSONRPC_VERSION,
        KNOWN_PROTOCOL_VERSIONS as KNOWN_PROTOCOL_VERSIONS,
        LATEST_HANDSHAKE_VERSION as LATEST_HANDSHAKE_VERSION,
        LATEST_MODERN_VERSION as LATEST_MODERN_VERSION,
        LATEST_PROTOCOL_VERSION as LATEST_PROTOCOL_VERSION,
        LOG_LEVEL_META_KEY as LOG_LEVEL_META_KEY,
        MODERN_PROTOCOL_VERSIONS as MODERN_PROTOCOL_VERSIONS,
        OLDEST_SUPPORTED_VERSION as OLDEST_SUPPORTED_VERSION,
        PROTOCOL_VERSION_META_KEY as PROTOCOL_VERSION_META_KEY,
        SERVER_INFO_META_KEY as SERVER_INFO_META_KEY,
        SUBSCRIPTION_ID_META_KEY as SUBSCRIPTION_ID_META_KEY,
        SUPPORTED_PROTOCOL_VERSIONS as SUPPORTED_PROTOCOL_VERSIONS,
    )
    from .content import (
        Annotations as Annotations,
        AudioContent as AudioContent,
        BlobResourceContents as BlobResourceContents,
        ContentBlock as ContentBlock,
        EmbeddedResource as EmbeddedResource,
        ImageContent as ImageContent,
        Resource as Resource,
        ResourceContents as ResourceContents,
        ResourceLink as ResourceLink,
        TextContent as TextContent,
        TextResourceContents as TextResourceContents,
        UnknownContent as UnknownContent,
    )
    from .elicitation import (
        ElicitationRequiredErrorData as ElicitationRequiredErrorData,
        ElicitRequest as ElicitRequest,
        ElicitRequestedSchema as ElicitRequestedSchema,
        ElicitRequestFormParams as ElicitRequestFormParams,
        ElicitRequestParams as ElicitRequestParams,
        ElicitRequestURLParams as ElicitRequestURLParams,
        ElicitResult as ElicitResult,
    )
    from .input_params import (
        CallToolRequestParams as CallToolRequestParams,
        InputResponseRequestParams as InputResponseRequestParams,
    )
    from .inputs import (
        InputRequest as InputRequest,
        InputRequests as InputRequests,
        InputRequiredResult as InputRequiredResult,
        InputResponse as InputResponse,
        InputResponses as InputResponses,
    )
    from .lifecycle import (
        ClientCapabilities as ClientCapabilities,
        DiscoverResult as DiscoverResult,
        ElicitationCapability as ElicitationCapability,
        FormElicitationCapability as FormElicitationCapability,
        InitializeRequestParams as InitializeRequestParams,
        InitializeResult as InitializeResult,
        RootsCapability as RootsCapability,
        SamplingCapability as SamplingCapability,
        SamplingContextCapability as SamplingContextCapability,
        SamplingToolsCapability as SamplingToolsCapability,
        UrlElicitationCapability as UrlElicitationCapability,
    )
    from .listings import CacheableResult as CacheableResult, PaginatedResult as PaginatedResult
    from .messages import (
        CallToolRequest as CallToolRequest,
        CancelTaskRequest as CancelTaskRequest,
        ClientNotification as ClientNotification,
        ClientRequest as ClientRequest,
        ClientResult as ClientResult,
        CompleteRequest as CompleteRequest,
        DiscoverRequest as DiscoverRequest,
        GetPromptRequest as GetPromptRequest,
        GetTaskPayloadRequest as GetTaskPayloadRequest,
        GetTaskRequest as GetTaskRequest,
        InitializeRequest as InitializeRequest,
        ListPromptsRequest as ListPromptsRequest,
        ListResourcesRequest as ListResourcesRequest,
        ListResourceTemplatesRequest as ListResourceTemplatesRequest,
        ListTasksRequest as ListTasksRequest,
        ListToolsRequest as ListToolsRequest,
        PingRequest as PingRequest,
        ReadResourceRequest as ReadResourceRequest,
        Request as Request,
        ServerNotification as ServerNotification,
        ServerRequest as ServerRequest,
        ServerResult as ServerResult,
        SetLevelRequest as SetLevelRequest,
        SubscribeRequest as SubscribeRequest,
        SubscriptionsListenRequest as SubscriptionsListenRequest,
        UnsubscribeRequest as UnsubscribeRequest,
    )
    from .notifications import (
        CancelledNotification as CancelledNotification,
        CancelledNotificationParams as CancelledNotificationParams,
        ElicitCompleteNotification as ElicitCompleteNotification,
        ElicitCompleteNotificationParams as ElicitCompleteNotificationParams,
        InitializedNotification as InitializedNotification,
        LoggingLevel as LoggingLevel,
        LoggingMessageNotification as LoggingMessageNotification,
        LoggingMessageNotificationParams as LoggingMessageNotificationParams,
        Notification as Notification,
        NotificationParams as NotificationParams,
        ProgressNotification as ProgressNotification,
        ProgressNotificationParams as ProgressNotificationParams,
        PromptListChangedNotification as PromptListChangedNotification,
        ResourceListChangedNotification as ResourceListChangedNotification,
        ResourceUpdatedNotification as ResourceUpdatedNotification,
        ResourceUpdatedNotificationParams as ResourceUpdatedNotificationParams,
        RootsListChangedNotification as RootsListChangedNotification,
        SetLevelRequestParams as SetLevelRequestParams,
        ToolListChangedNotification as ToolListChangedNotification,
    )
    from .params import (
        PaginatedRequestParams as PaginatedRequestParams,
        RequestParams as RequestParams,
        RequestParamsMeta as RequestParamsMeta,
    )
    from .prompts import (
        GetPromptRequestParams as GetPromptRequestParams,
        GetPromptResult as GetPromptResult,
        ListPromptsResult as ListPromptsResult,
        Prompt as Prompt,
        PromptArgument as PromptArgument,
        PromptMessage as PromptMessage,
    )
    from .resources import (
        ListResourcesResult as ListResourcesResult,
        ListResourceTemplatesResult as ListResourceTemplatesResult,
        ReadResourceRequestParams as ReadResourceRequestParams,
        ReadResourceResult as ReadResourceResult,
        ResourceTemplate as ResourceTemplate,
    )
    from .roots import ListRootsRequest as ListRootsRequest, ListRootsResult as ListRootsResult, Root as Root
    from .sampling import (
        CreateMessageRequest as CreateMessageRequest,
        CreateMessageRequestParams as CreateMessageRequestParams,
        CreateMessageResult as CreateMessageResult,
        CreateMessageResultWithTools as CreateMessageResultWithTools,
        IncludeContext as IncludeContext,
        ModelHint as ModelHint,
        ModelPreferences as ModelPreferences,
        SamplingContent as SamplingContent,
        SamplingMessage as SamplingMessage,
        SamplingMessageContentBlock as SamplingMessageContentBlock,
        StopReason as StopReason,
        ToolChoice as ToolChoice,
        ToolResultContent as ToolResultContent,
        ToolUseContent as ToolUseContent,
    )
    from .subscriptions import (
        SubscribeRequestParams as SubscribeRequestParams,
        SubscriptionFilter as SubscriptionFilter,
        SubscriptionsAcknowledgedNotification as SubscriptionsAcknowledgedNotification,
        SubscriptionsAcknowledgedNotificationParams as SubscriptionsAcknowledgedNotificationParams,
        SubscriptionsListenRequestParams as SubscriptionsListenRequestParams,
        SubscriptionsListenResult as SubscriptionsListenResult,
        UnsubscribeRequestParams as UnsubscribeRequestParams,
    )
    from .tasks import (
        CancelTaskRequestParams as CancelTaskRequestParams,
        CancelTaskResult as CancelTaskResult,
        ClientTasksCapability as ClientTasksCapability,
        ClientTasksRequestsCapability as ClientTasksRequestsCapability,
        CreateTaskResult as CreateTaskResult,
        GetTaskPayloadRequestParams as GetTaskPayloadRequestParams,
        GetTaskPayloadResult as GetTaskPayloadResult,
        GetTaskRequestParams as GetTaskRequestParams,
        GetTaskResult as GetTaskResult,
        ListTasksResult as ListTasksResult,
        RelatedTaskMetadata as RelatedTaskMetadata,
        ServerTasksCapability as ServerTasksCapability,
        ServerTasksRequestsCapability as ServerTasksRequestsCapability,
        Task as Task,
        TaskMetadata as TaskMetadata,
        TasksCallCapability as TasksCallCapability,
        TasksCancelCapability as TasksCancelCapability,
        TasksCreateElicitationCapability as TasksCreateElicitationCapability,
        TasksCreateMessageCapability as TasksCreateMessageCapability,
        TasksElicitationCapability as TasksElicitationCapability,
        TasksListCapability as TasksListCapability,
        TasksSamplingCapability as TasksSamplingCapability,
        TaskStatus as TaskStatus,
        TaskStatusNotification as TaskStatusNotification,
        TaskStatusNotificationParams as TaskStatusNotificationParams,
        TasksToolsCapability as TasksToolsCapability,
    )
    from .tool_results import CallToolResult as CallToolResult
    from .tools import (
        ListToolsResult as ListToolsResult,
        Tool as Tool,
        ToolAnnotations as ToolAnnotations,
        ToolExecution as ToolExecution,
    )
else:
    export_lazily(
        globals(),
        {
            ".base": "Model model",
            ".common": "EmptyResult Icon IconTheme Implementation ProgressToken RequestId Result Role",
            ".completion": "CompleteRequestParams CompleteResult Completion CompletionArgument"
            " CompletionContext PromptReference ResourceTemplateReference",
            ".constants": "JSONRPC_VERSION LATEST_PROTOCOL_VERSION CLIENT_CAPABILITIES_META_KEY"
            " CLIENT_INFO_META_KEY LOG_LEVEL_META_KEY PROTOCOL_VERSION_META_KEY"
            " SERVER_INFO_META_KEY KNOWN_PROTOCOL_VERSIONS SUPPORTED_PROTOCOL_VERSIONS"
            " HANDSHAKE_PROTOCOL_VERSIONS MODERN_PROTOCOL_VERSIONS LATEST_HANDSHAKE_VERSION"
            " LATEST_MODERN_VERSION OLDEST_SUPPORTED_VERSION SUBSCRIPTION_ID_META_KEY",
            ".content": "Annotations AudioContent ContentBlock EmbeddedResource"
            " ImageContent Resource ResourceLink TextContent"
            " UnknownContent BlobResourceContents ResourceContents TextResourceContents",
            ".elicitation": "ElicitationRequiredErrorData ElicitRequest ElicitRequestedSchema"
            " ElicitRequestFormParams ElicitRequestParams ElicitRequestURLParams"
            " ElicitResult",
            ".inputs": "InputRequest InputRequests InputRequiredResult InputResponse InputResponses",
            ".lifecycle": "ClientCapabilities DiscoverResult"
            " ElicitationCapability FormElicitationCapability InitializeRequestParams"
            " InitializeResult"
            " RootsCapability SamplingCapability SamplingContextCapability"
            " SamplingToolsCapability"
            " UrlElicitationCapability",
            ".listings": "CacheableResult PaginatedResult",
            ".messages": "CallToolRequest CancelTaskRequest ClientNotification ClientRequest"
            " ClientResult CompleteRequest DiscoverRequest GetPromptRequest"
            " GetTaskPayloadRequest GetTaskRequest InitializeRequest ListPromptsRequest"
            " ListResourcesRequest ListResourceTemplatesRequest ListTasksRequest"
            " ListToolsRequest PingRequest ReadResourceRequest Request ServerNotification"
            " ServerRequest ServerResult SetLevelRequest SubscribeRequest"
            " SubscriptionsListenRequest UnsubscribeRequest",
            ".notifications": "CancelledNotification CancelledNotificationParams ElicitCompleteNotification"
            " ElicitCompleteNotificationParams InitializedNotification LoggingLevel"
            " LoggingMessageNotification LoggingMessageNotificationParams Notification"
            " NotificationParams ProgressNotification ProgressNotificationParams"
            " PromptListChangedNotification ResourceListChangedNotification"
            " ResourceUpdatedNotification ResourceUpdatedNotificationParams"
            " RootsListChangedNotification SetLevelRequestParams"
            " ToolListChangedNotification",
            ".params": "PaginatedRequestParams RequestParams RequestParamsMeta",
            ".answers": "ErrorData",
            ".input_params": "CallToolRequestParams InputResponseRequestParams",
            ".capabilities": "CompletionsCapability LoggingCapability PromptsCapability ResourcesCapability"
            " ServerCapabilities ToolsCapability",
            ".prompts": "GetPromptRequestParams GetPromptResult ListPromptsResult Prompt PromptArgument PromptMessage",
            ".resources": "ListResourcesResult ListResourceTemplatesResult ReadResourceRequestParams"
            " ReadResourceResult ResourceTemplate",
            ".roots": "ListRootsRequest ListRootsResult Root",
            ".sampling": "CreateMessageRequest CreateMessageRequestParams CreateMessageResult"
            " CreateMessageResultWithTools IncludeContext ModelHint ModelPreferences"
            " SamplingContent SamplingMessage SamplingMessageContentBlock StopReason"
            " ToolChoice ToolResultContent ToolUseContent",
            ".subscriptions": "SubscribeRequestParams SubscriptionFilter"
            " SubscriptionsAcknowledgedNotification"
            " SubscriptionsAcknowledgedNotificationParams SubscriptionsListenRequestParams"
            " SubscriptionsListenResult UnsubscribeRequestParams",
            ".tasks": "CancelTaskRequestParams CancelTaskResult ClientTasksCapability"
            " ClientTasksRequestsCapability CreateTaskResult GetTaskPayloadRequestParams"
            " GetTaskPayloadResult GetTaskRequestParams GetTaskResult ListTasksResult"
            " RelatedTaskMetadata ServerTasksCapability ServerTasksRequestsCapability Task"
            " TaskMetadata TasksCallCapability TasksCancelCapability"
            " TasksCreateElicitationCapability TasksCreateMessageCapability"
            " TasksElicitationCapability TasksListCapability TasksSamplingCapability"
            " TaskStatus TaskStatusNotification TaskStatusNotificationParams"
            " TasksToolsCapability",
            ".tool_results": "CallToolResult",
            ".tools": "ListToolsResult Tool ToolAnnotations ToolExecution",
            "sansmcp_core.protocol.errors": "AUTH_FAILED CALL_CANCELLED CONNECTION_CLOSED CONNECT_FAILED"
            " HEADER_MISMATCH HTTP_FAILED INPUT_REQUIRED INTERNAL_ERROR INVALID_PARAMS INVALID_REQUEST"
            " LIMIT_EXCEEDED METHOD_NOT_FOUND MISSING_REQUIRED_CLIENT_CAPABILITY"
            " PARSE_ERROR PROTOCOL_VIOLATED REDIRECT_REFUSED REQUEST_TIMEOUT TOOL_FAILED TOOL_REFUSED"
            " UNSUPPORTED_PROTOCOL_VERSION URL_ELICITATION_REQUIRED",
        },
    )
