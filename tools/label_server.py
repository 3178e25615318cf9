"""A real MONAI Label server on loopback, for the tests and the benchmark to drive."""

from __future__ import annotations

import email
import json
import os
import signal
import socket
import subprocess
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv-label/bin/python"


@dataclass(frozen=True)
class Server:
    """Its address, and a folder for the files that it sends."""

    url: str
    folder: Path

    def call(self, method: str, path: str, **arguments: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            response = session.request(method, self.url + path, timeout=300, **arguments)
        response.raise_for_status()
        return response

    def infer(self, model: str, image: Path, **options: Any) -> tuple[Path, dict[str, Any]]:
        """The file that comes back, and what is said with it."""
        upload = {"file": (image.name, image.read_bytes())}
        response = self.call("POST", f"/infer/{model}", files=upload, data={"params": json.dumps(options)})
        message = email.message_from_bytes(
            f"Content-Type: {response.headers['content-type']}\n\n".encode() + response.content
        )
        said, file = (part.get_payload(decode=True) for part in list(message.walk())[1:])
        (path := self.folder / f"answer{''.join(image.suffixes)}").write_bytes(file)  # type: ignore[arg-type]
        return path, json.loads(said)  # type: ignore[arg-type]

    def save_label(self, image: str, label: Path, /, **said: Any) -> None:
        upload = {"label": (label.name, label.read_bytes())}
        self.call("PUT", "/datastore/label", params={"image": image}, files=upload, data={"params": json.dumps(said)})

    def finish(self, kind: str, name: str, **options: Any) -> None:
        """Start training or scoring in the background, as a viewer does, and wait for it."""
        self.call("POST", f"/{kind}/{name}", json=options)
        while (task := self.call("GET", f"/{kind}/").json())["status"] in ("SUBMITTED", "RUNNING"):
            time.sleep(0.3)
        if task["status"] != "DONE":
            raise RuntimeError("\n".join(task["details"]))


@contextmanager
def serving(arguments: Sequence[str | Path], folder: Path, python: Path = PYTHON, **variables: str) -> Iterator[Server]:
    """Run Label's Python with these arguments and a free ``--port``, logging to ``server.log``."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "PYTHONPATH": "",
        "MONAI_LABEL_SESSION_PATH": str(folder / "sessions"),
        "MONAI_LABEL_AUTO_UPDATE_SCORING": "false",
    }
    server, log = Server(f"http://127.0.0.1:{port}", folder), folder / "server.log"
    with log.open("w") as file:
        command = [python, *arguments, "--port", str(port)]
        process = subprocess.Popen(
            command, stdout=file, stderr=file, cwd=folder, env=os.environ | settings | variables, start_new_session=True
        )
    try:
        while process.poll() is None:
            with suppress(requests.ConnectionError):
                server.call("GET", "/info/")
                break
            time.sleep(0.3)
        else:
            raise RuntimeError(log.read_text(encoding="utf-8")[-3000:])
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def our_app(bundles: Iterable[Path | str], studies: Path | str, folder: Path) -> AbstractContextManager[Server]:
    """``multirater label``, from this source tree."""
    arguments: list[str | Path] = ["-m", "multirater", "label", "--studies", studies, "--bundles", *bundles]
    return serving(arguments, folder, PYTHONPATH=str(ROOT / "shared"))


@contextmanager
def stock_app(archives: Iterable[Path], studies: Path, folder: Path) -> Iterator[Server]:
    """Label's own ``monaibundle`` app, with these archives unpacked into it."""
    copy = ["-m", "monailabel.main", "apps", "--download", "--name", "monaibundle", "--output", str(folder)]
    subprocess.run([PYTHON, *copy], check=True, capture_output=True, cwd=folder)
    models = folder / "monaibundle/model"
    for path in archives:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(models)
    options = {"zoo_source": "local", "sam2": "false", "models": ",".join(path.name for path in models.iterdir())}
    arguments: list[str | Path] = [
        "-m",
        "monailabel.main",
        "start_server",
        "--app",
        models.parent,
        "--studies",
        studies,
    ]
    arguments += ["--host", "127.0.0.1", *(word for option in options.items() for word in ("--conf", *option))]
    with serving(arguments, folder) as server:
        yield server
