"""The running installation of kregbayes: its files, their digest, and a wheel of them."""

import base64
import hashlib
import io
import re
import zipfile
from functools import cache
from importlib.metadata import distribution, requires, version
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package; a clone has them at its root.
CONFIG_DIRECTORY = (
    _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
)


@cache
def compute_code_digest() -> str:
    """Return a digest of the source, which unlike the version distinguishes commits."""
    return hashlib.sha256(b"\0".join(_read_files(_PACKAGE, "*.py", "").values())).hexdigest()


@cache
def list_pinned_dependencies() -> list[str]:
    requirements = (line for line in requires("kregbayes") or [] if "extra ==" not in line)
    names = (re.split(r"[^\w.-]", line)[0] for line in requirements)
    return [f"{name}=={version(name)}" for name in names]


@cache
def build_wheel() -> tuple[str, bytes]:
    """Return a wheel's file name and content.

    A build backend cannot do this, since an installed package has no pyproject.toml.
    """
    release = f"kregbayes-{version('kregbayes')}"
    info = f"{release}.dist-info"
    files = _read_files(_PACKAGE, "*.py", "kregbayes/") | _read_files(
        CONFIG_DIRECTORY, "*.yaml", "kregbayes/conf/"
    )
    for name in ("METADATA", "WHEEL", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (distribution("kregbayes").read_text(name) or "").encode()
    record = [
        f"{name},sha256={_compute_record_hash(content)},{len(content)}"
        for name, content in files.items()
    ]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return f"{release}-py3-none-any.whl", buffer.getvalue()


def _read_files(directory: Path, pattern: str, prefix: str) -> dict[str, bytes]:
    paths = sorted(directory.rglob(pattern))
    return {prefix + path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _compute_record_hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
