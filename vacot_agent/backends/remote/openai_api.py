"""What the two `openai` kinds share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, Field, JsonValue, ValidationError

from vacot_agent.backends.remote.service import Provider, Remote, RemoteConfig
from vacot_agent.errors import BackendError

Reply = TypeVar("Reply", bound=BaseModel)

OPENAI = Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "authorization", "Bearer ", "openai", "openai")


class OpenAIConfig(RemoteConfig):
    kind: str = "openai"
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)  # fields of the server's own, added to each request


class OpenAIRemote(Remote):
    provider = OPENAI

    def connect(self, sdk: Any, http: Any) -> Any:
        return sdk.OpenAI(base_url=self.url, api_key="unused", http_client=http, timeout=http.timeout, max_retries=0)

    def served_models(self) -> Iterable[str]:
        return (model.id.removeprefix("models/") for model in self.client.models.list().data)

    def post(self, endpoint: Callable[..., Any], reply: type[Reply], **fields: Any) -> Reply:
        """Call a `with_raw_response` endpoint. The SDK checks no reply, and compatible servers send all sorts."""
        body = self.call(lambda: endpoint(model=self.config.model, **fields).http_response.text)
        try:
            return reply.model_validate_json(self.redact(body))
        except ValidationError:
            failure = BackendError(f"{self.name} sent a reply that is not of this API: {self.quote(body) or 'nothing'}")
        raise failure
