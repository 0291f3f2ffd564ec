"""Logs on standard error: JSON lines for a collector, or text for a terminal. Secrets are masked."""

import json
import logging
import re
import sys
import threading
from datetime import UTC, datetime

from app.core.settings import Settings

MASK = "[hidden]"
# Our log calls receive no secrets. These patterns match secrets in library messages and exceptions.
SECRET_PATTERN = re.compile(
    r"""
      (://[^\s/:@]*:) \S+ (?=@)
    | (/sign-in/) [\w-]{20,}
    | (\bBearer\ +) [\w.~+/=-]{8,}
    | ((?:password|secret|token|session|[?&]code|[?&]state)=) [^\s&;]+
    | ()\bkr[a-z]?_ [\w-]{20,}
    """,
    re.VERBOSE | re.IGNORECASE,
)
STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

log = logging.getLogger(__name__)


def mask_secrets(text: str) -> str:
    return SECRET_PATTERN.sub(lambda match: match[match.lastindex or 0] + MASK, text)


def get_extra_fields(record: logging.LogRecord) -> dict[str, object]:
    """Return the fields that the log call passed as `extra`, with secrets masked."""
    return {
        name: value if value is None or isinstance(value, int | float) else mask_secrets(str(value))
        for name, value in vars(record).items()
        if name not in STANDARD_FIELDS
    }


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = get_extra_fields(record) | {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": mask_secrets(record.getMessage()),
        }
        if record.exc_info:
            entry["exception"] = mask_secrets(self.formatException(record.exc_info))
        return json.dumps(entry)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in get_extra_fields(record).items())
        return f"{self.formatTime(record)} {record.levelname} {record.message}{fields}"

    def format(self, record: logging.LogRecord) -> str:
        """Indent continuation lines, so that quoted text cannot be mistaken for a log entry."""
        return CONTROL_CHARACTERS.sub("?", mask_secrets(super().format(record))).replace("\n", "\n    ")


def log_thread_failure(hook_args: threading.ExceptHookArgs) -> None:
    if hook_args.exc_type is not SystemExit:
        log.error("A thread failed.", exc_info=hook_args.exc_value)


def configure_logging(settings: Settings) -> None:
    log_format = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLinesFormatter() if log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    threading.excepthook = log_thread_failure
    # Libraries stay at WARNING, because at lower levels they log complete URLs, queries and messages.
    for package in ("app", "cli", "worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
