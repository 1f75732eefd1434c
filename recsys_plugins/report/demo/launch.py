"""Starts Streamlit without its prompts, its file watcher and its usage statistics."""

from pathlib import Path

from streamlit.web import cli

from recsys_plugins.console import logger
from recsys_plugins.listening import LOOPBACK, Exposure, listen, url_of
from recsys_plugins.report.charts import MAIN

_OPTIONS = {
    "browser.gatherUsageStats": False,
    "logger.hideWelcomeMessage": True,  # That message can ask a web service for this machine's address.
    "logger.level": "warning",
    "server.headless": True,
    "server.fileWatcherType": "none",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # With torch loaded, collecting garbage would slow down every click.
    "client.toolbarMode": "minimal",
    "client.showErrorLinks": "false",
    "theme.base": "light",
    "theme.primaryColor": MAIN,
}


def launch(out: Path, first: Path | None, host: str, port: int, exposure: Exposure) -> None:
    """Serve the experiments in `out` until interrupted. The demo opens `first`, or else the one that was last run."""
    with listen(host, port) as probe:
        (address, port), url = probe.getsockname()[:2], url_of(probe)
        local_names_only = exposure.local_names_only(probe, "Leave out --host")
    flags = [f"--{name}={value}" for name, value in _OPTIONS.items()]
    flags += [f"--server.address={address}", f"--server.port={port}"]
    if local_names_only:
        names = {"localhost", "[::1]", LOOPBACK, address if address.startswith("127.") else LOOPBACK}
        flags += [f"--server.allowedHosts={name}" for name in sorted(names)]
    logger.info(f"The demo starts at {url}. Stop it with Ctrl+C.")
    script, arguments = Path(__file__).with_name("app.py"), [out.resolve(), *filter(None, [first])]
    cli.main(["run", str(script), *flags, "--", *map(str, arguments)], prog_name="streamlit")
