"""Options that several commands take."""

from typing import Annotated

import typer

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
DEFAULT_ASSIGNMENT = "conv2d"
DEVICE_HELP = "gpu, cpu, or part of a device's name."

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 selects any free port.")]
Device = Annotated[str | None, typer.Option(envvar="KERNELRANK_DEVICE", help=DEVICE_HELP)]
SlugOrDirectory = Annotated[str, typer.Option(help="A bundled assignment, or an assignment's directory.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
