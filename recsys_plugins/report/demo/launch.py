"""Start Streamlit so that it asks nothing, watches nothing and contacts nobody."""

from pathlib import Path

from streamlit.web import cli

from recsys_plugins.console import logger
from recsys_plugins.listening import LOOPBACK, Exposure, listen, url_of
from recsys_plugins.report.charts import MAIN

_OPTIONS = {
    "browser.gatherUsageStats": False,
    "logger.hideWelcomeMessage": True,  # to print it, Streamlit may ask a web service for this machine's address
    "logger.level": "warning",
    "server.headless": True,
    "server.fileWatcherType": "none",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # with torch loaded, a collection takes longer than a click
    "client.toolbarMode": "minimal",
    "client.showErrorLinks": "false",
    "theme.base": "light",
    "theme.primaryColor": MAIN,
}


def launch(out: Path, first: Path | None, host: str, port: int, exposure: Exposure) -> None:
    """Serve the experiments in `out` until interrupted, starting with `first` or else the one last run."""
    with listen(host, port) as probe:
        (address, port), url = probe.getsockname()[:2], url_of(probe)
        local_names_only = exposure.local_names_only(probe, "Leave out --host")
    flags = [f"--{name}={value}" for name, value in _OPTIONS.items()]
    flags += [f"--server.address={address}", f"--server.port={port}"]
    if local_names_only:
        own = [address] if address.startswith("127.") else []
        names = {"localhost", LOOPBACK, "[::1]", *own}
        flags += [f"--server.allowedHosts={name}" for name in sorted(names)]
    logger.info(f"The demo starts at {url}. Stop it with Ctrl+C.")
    script, arguments = Path(__file__).with_name("app.py"), [out.resolve(), *filter(None, [first])]
    cli.main(["run", str(script), *flags, "--", *map(str, arguments)], prog_name="streamlit")
