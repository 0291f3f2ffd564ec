"""The service's settings, from `KERNELRANK_*` environment variables."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    HttpUrl,
    IPvAnyNetwork,
    NonNegativeFloat,
    PositiveFloat,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from reference.errors import SetupError

ENV_PREFIX = "KERNELRANK_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    assignments: Annotated[list[str], NoDecode, Field(min_length=1)] = ["conv2d"]
    """Bundled slugs or directories, separated by commas."""
    device: str | None = None
    url: HttpUrl | None = None
    """The public URL of the site, if it differs from the address that the server listens on."""
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str = Field(default="memory://localhost", repr=False)
    lease_s: PositiveFloat = 20
    retry_delay_s: NonNegativeFloat = 5
    log_format: Literal["json", "text"] | None = None
    """By default, text on a terminal and JSON elsewhere."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    metrics_token: str | None = Field(default=None, repr=False, min_length=20, pattern=r"^[!-~]+$")
    """If it is unset, /metrics is disabled."""
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode] = []
    """Addresses or networks, separated by commas, whose X-Forwarded-For and -Proto are trusted."""

    @field_validator("assignments", "trusted_proxies", mode="before")
    @classmethod
    def split_at_commas(cls, value: object) -> object:
        if isinstance(value, str):
            return [part.strip() for part in value.split(",") if part.strip()]
        return value

    @field_validator("url")
    @classmethod
    def require_origin_only(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.path != "/" or url.query or url.fragment or url.username):
            raise ValueError("give only the scheme, host and port, such as https://grader.example.edu")
        return url

    @field_validator("trusted_proxies")
    @classmethod
    def reject_wildcard_networks(cls, networks: list[IPvAnyNetwork]) -> list[IPvAnyNetwork]:
        if any(network.prefixlen == 0 for network in networks):
            raise ValueError("give the proxy's own address, or any client could spoof its IP address")
        return networks

    @property
    def public_url(self) -> str | None:
        return str(self.url).rstrip("/") if self.url else None


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        messages = (
            f"{ENV_PREFIX}{str(detail['loc'][0]).upper()}: {detail['msg'].removeprefix('Value error, ')}"
            for detail in error.errors()
        )
        raise SetupError("; ".join(messages)) from error
