"""The part of OpenAI's Chat Completions format that the service reads and writes."""

from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from turnkeeper.calls.decisions import Decision
from turnkeeper.errors import InvalidInput
from turnkeeper.server import bodies
from turnkeeper.server.messages import Attachment, ClientMessage, read_message

_SYSTEM_ROLES = ("system", "developer")
_ATTACHED = ("image_url", "file")
_MOST_ATTACHMENTS = 100
"""Each image and file of a client's history is decoded again with every request."""


class FilePart(BaseModel):
    filename: str | None = None
    file_data: str | None = Field(None, description="Base64, or a `data:` URL.")


class Part(BaseModel):
    type: str
    text: str = ""
    image_url: dict[str, Any] | str | None = Field(None, description="Its `url` is a `data:` URL.")
    file: FilePart | None = None

    def attachment(self) -> Attachment:
        if self.type == "image_url":
            url = self.image_url.get("url") if isinstance(self.image_url, dict) else self.image_url
            return Attachment.image(url if isinstance(url, str) else "")
        if self.file is None or self.file.file_data is None:
            raise InvalidInput("A file part has no file_data. File ids are never opened: send the content, as base64.")
        return Attachment(self.file.file_data, self.file.filename)


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None

    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        texts = [part for part in self.content if part.type not in _ATTACHED or self.role != "user"]
        if any(part.type not in ("text", "refusal") for part in texts):
            raise InvalidInput("Only text, and the user's images and files, can be read. Leave out any other part.")
        return "\n".join(part.text for part in texts)

    def attached(self) -> list[Part]:
        return [part for part in self.content if part.type in _ATTACHED] if isinstance(self.content, list) else []

    def read(self) -> ClientMessage:
        role = "tool" if self.role == "function" else self.role
        return read_message(role, self.text(), [part.attachment() for part in self.attached()])


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Other fields are ignored: the agent's own model, tools and settings apply."""

    messages: list[ChatMessage] = Field(min_length=1)
    model: str = "turnkeeper"
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | None = Field(None, description="The user, unless the key has its own.")
    safety_identifier: str | None = Field(None, description="The same as `user`.")
    metadata: dict[str, Any] | None = Field(None, description="`session_id` here names the session.")
    user_id: str | None = Field(None, validation_alias=AliasChoices("userId", "user_id"))
    session_id: str | None = Field(None, validation_alias=AliasChoices("sessionId", "session_id"))
    decisions: list[Decision] | None = Field(None, description="Resumes the named session; `messages` is not read.")

    def instructions(self) -> list[str]:
        return [each.text() for each in self.messages if each.role in _SYSTEM_ROLES]

    def conversation(self) -> list[ClientMessage]:
        """The other messages, which end with the new one. Decoding their images takes a while."""
        if sum(len(each.attached()) for each in self.messages) > _MOST_ATTACHMENTS:
            raise InvalidInput(f"The messages hold over {_MOST_ATTACHMENTS} images and files. Leave out the oldest.")
        messages = [each.read() for each in self.messages if each.role not in _SYSTEM_ROLES]
        if not messages or messages[-1].is_empty or messages[-1].role != "user":
            raise InvalidInput('The last message must have the role "user" and some text, an image or a file. Add one.')
        return [each for each in messages if not each.is_empty]


class Reply(BaseModel):
    role: Literal["assistant"]
    content: str


class Choice(BaseModel):
    index: int
    message: Reply
    finish_reason: Literal["stop", "length", "content_filter"]


class ChatUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Completion(BaseModel):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: ChatUsage
    turnkeeper: bodies.Turn


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "turnkeeper"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]
