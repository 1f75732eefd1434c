"""The options by which `serve` and `demo` may listen beyond this machine without a key."""

from typing import Annotated

import typer

OpenOption = Annotated[bool, typer.Option("--open", help="Answer anyone who reaches --host, without a key.")]
ForwardedOption = Annotated[
    bool,
    typer.Option(
        "--forwarded", help="In a container whose port is published on 127.0.0.1 alone: answer only to localhost."
    ),
]
