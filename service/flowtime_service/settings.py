"""Server options. Each is also a `FLOWTIME_` environment variable, which a flag overrides."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_model.online.settings import OnlineSettings


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FLOWTIME_",
        env_nested_delimiter="__",
        enable_decoding=False,
        env_ignore_empty=True,
        frozen=True,
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    redis_url: str | None = Field(None, repr=False)
    redis_replicas: int | None = Field(None, ge=0)  # by default 1 with Sentinel, and else 0
    data_dir: Path = Path(".flowtime")
    no_worker: bool = False
    token: SecretStr | None = None
    tokens_file: Path | None = None
    no_token: bool = False  # a token that is set is still required
    allowed_origins: tuple[str, ...] = ()
    max_connections: int = Field(32_768, ge=1)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    checkpoint_every: int = Field(4000, ge=1)
    metrics_port: int | None = Field(None, ge=0, le=65535)  # the worker's
    metrics_pools: int = Field(250, ge=1)
    online: OnlineSettings = OnlineSettings()

    @property
    def has_tokens(self) -> bool:
        """Whether callers need a token. They do even while the tokens file lists none."""
        return bool(self.token or self.tokens_file)

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _any_case(cls, value: str) -> str:
        return value.lower()

    @field_validator("port", "metrics_port", mode="before")
    @classmethod
    def _not_a_service_link(cls, value: object, field: ValidationInfo) -> object:
        """Kubernetes sets NAME_PORT to `tcp://ADDRESS` for each Service, such as `flowtime`."""
        if isinstance(value, str) and value.startswith(("tcp://", "udp://", "sctp://")):
            return cls.model_fields[str(field.field_name)].default
        return value

    @field_validator("allowed_origins", mode="before")
    @classmethod
    def _as_browsers_send_them(cls, value: object) -> object:
        listed = value.replace(",", " ").split() if isinstance(value, str) else value
        return tuple(map(_origin, listed)) if isinstance(listed, list | tuple) else value

    @field_validator("token", mode="before")
    @classmethod
    def _without_line_end(cls, value: object) -> object:
        """A token read from a secrets file ends in a newline, which no header can carry."""
        if isinstance(value, str) and not (value := value.strip()):
            raise ValueError("it is blank")
        return value


def _origin(text: str) -> str:
    """The origin of a page's address: in lower case, with no path and no default port."""
    url = urlsplit(text.lower())
    if text != "*" and not (url.scheme and url.hostname and "*" not in url.netloc):
        raise ValueError(f"{quoted(text)} must look like https://ops.example.com, or be *")
    default_port = {"http": ":80", "https": ":443"}.get(url.scheme, "")
    return text if text == "*" else f"{url.scheme}://{url.netloc.removesuffix(default_port)}"


def load_settings(**flags: Any) -> ServerSettings:
    """Read the settings from the environment. Flags that are not None override it."""
    try:
        return ServerSettings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = "__".join(map(str, first["loc"]))
        given = flags.get(name) is not None
        source = f"--{name.replace('_', '-')}" if given else f"FLOWTIME_{name.upper()}"
        raise InvalidInputError(f"{source}: {first['msg']}") from None
