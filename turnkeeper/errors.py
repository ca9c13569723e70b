"""Every error that Turnkeeper raises on purpose. Each message names the cause and the fix."""


class TurnkeeperError(Exception):
    """The base of them all."""

    session_id: str | None = None
    """The session of the turn that failed, to pass to `resume`."""


class ConfigError(TurnkeeperError, ValueError):
    """A setting, a tool's definition or a missing extra."""


class InvalidInput(TurnkeeperError, ValueError):
    """A message, id, decision or file that cannot be used. Nothing was changed."""


class MessageTooLong(InvalidInput):
    """The message does not fit the model's context."""


class InvalidDecision(InvalidInput):
    """The decisions do not answer what is pending, which stays pending."""


class NotYoursToDecide(InvalidDecision):
    """The call is an approver's to decide, and stays pending."""


class SessionNotFound(TurnkeeperError, LookupError):
    """There is no such session, or it belongs to another user."""

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self.session_id = session_id

    def __str__(self) -> str:
        return (
            f"This user has no session {self.session_id!r}. "
            'Check the id and the user; "turnkeeper sessions list" shows their sessions.'
        )


class SessionBusy(TurnkeeperError):
    """Another writer holds the session, or took it over."""


class StorageError(TurnkeeperError):
    """The database cannot be opened, read or written."""


class ModelError(TurnkeeperError):
    """The model gave no reply. The user's message is kept for `resume`."""


class ModelUnavailable(ModelError):
    """A failure that can pass: the provider is down, overloaded or too slow."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ContextOverflow(ModelError):
    """The server counted more tokens in the prompt than the model takes."""


class ImagesRefused(ModelError):
    """The model has no vision, or its server would not take an image."""


class OutputError(ModelError):
    """The model never produced the structured output that was asked for."""


class OutcomeUnknown(TurnkeeperError):
    """Raised by a tool that cannot tell whether its effect took place."""


class HookError(TurnkeeperError):
    """A hook raised, or returned something unusable. Its own exception is the `__cause__`."""


class Stop(Exception):
    """Raise it in a hook or a tool: the turn ends with the status "stopped", and with this reply."""

    def __init__(self, reply: str = "") -> None:
        self.reply = str(reply) if str(reply).strip() else "The application stopped this turn."
        super().__init__(self.reply)


class Reject(Exception):
    """Raise it in `on_call` or in a tool: this call alone is refused, the model is told why, and the turn goes on."""

    def __init__(self, reason: str = "") -> None:
        self.reason = str(reason).strip()
        super().__init__(self.reason)


class Cancelled(TurnkeeperError):
    """The caller stopped waiting for the turn."""


def missing_extra(feature: str, extra: str) -> ConfigError:
    return ConfigError(
        f'{feature} needs the "{extra}" extra. In the Turnkeeper checkout, run: pip install ".[{extra}]"'
    )
