"""Building the autograder zip that staff upload to Gradescope."""

import io
import json
import stat
from importlib.resources import files
from zipfile import ZipFile, ZipInfo

from reference.spec import Spec

SCRIPTS = ("setup.sh", "run_autograder", "forward.py")
TIMEOUT_MARGIN_S = 60
"""Reserved from Gradescope's timeout for starting the container and for the forwarder's last requests."""


def build_autograder_zip(spec: Spec, base_url: str, token: str, timeout_minutes: int) -> bytes:
    config = {
        "url": base_url,
        "token": token,
        "assignment": spec.slug,
        "patience_s": timeout_minutes * 60 - TIMEOUT_MARGIN_S,
    }
    bundle = files("app.features.autograders") / "bundle"
    entries = [(name, (bundle / name).read_text(encoding="utf-8"), 0o755) for name in SCRIPTS]
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, text, mode in (*entries, ("config.json", json.dumps(config, indent=2), 0o600)):
            entry = ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, text)
    return buffer.getvalue()
