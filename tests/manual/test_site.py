"""The manual builds as a site, whose links all work and whose reference is complete."""

import html
import re
import shutil
from urllib.parse import unquote, urlsplit

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

import recsys_plugins
from recsys_plugins.data.protocols import Protocol
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.models.registry import BUILT_IN, find_model
from tests.helpers import ROOT, recsys


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The site's folder. The build is strict, so a broken link or anchor fails here and is named in the log."""
    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder)))
    return folder


def reference(site, name):
    return (site / "docs" / "reference" / f"{name}.html").read_text("utf-8")


@pytest.mark.parametrize("link", ["docs/page.md#title", "docs/page.md#gone", "docs/gone.md", "gone.py", "#gone"])
def test_a_broken_link_fails_the_build(link, tmp_path):
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "CONTRIBUTING.md", "docs/page.md"):
        (tmp_path / name).write_text("# Title\n")
    (tmp_path / "CHANGELOG.md").write_text(f"# Title\n\n[A link]({link})\n")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    hooks = [str(ROOT / "tools" / "site_files.py")]
    pages = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/page.md"]
    config = load_config("mkdocs.yml", hooks=hooks, nav=pages, plugins=[], theme="readthedocs")
    if "gone" in link:
        with pytest.raises(Abort):
            build(config)
    else:
        build(config)


def test_all_that_a_page_loads_is_in_the_site(site):
    """MkDocs does not check addresses that are written as HTML, such as that of the README's picture."""
    for page in set(site.rglob("*.html")) - {site / "404.html"}:
        tags = r'<(?:img|script|iframe|link)\b[^>]*\b(?:src|href)="([^"]+)"'
        for address in re.findall(tags, page.read_text("utf-8")):
            assert not urlsplit(address).netloc and (page.parent / unquote(address)).is_file(), (page, address)
    for style in site.rglob("*.css"):
        assert not re.search(r"""(url\(|@import )["']?(https?:)?//""", style.read_text("utf-8")), style


def test_the_reference_has_every_python_name(site):
    page = reference(site, "python")
    for name in [*recsys_plugins.__all__, "Recommender.recommend", "Bundle.for_user"]:
        assert f'id="recsys_plugins.{name}"' in page, name


def test_the_reference_describes_every_setting(site):
    rows = re.findall(r"<td><code>(\S+)</code></td>\s*<td>(.*)</td>\s*<td>(.*)</td>", reference(site, "settings"))
    shown = {key: (default, meaning) for key, default, meaning in rows}
    schemas = {"dataset": DatasetSpec, "protocol": Protocol} | {name: find_model(name).schema for name in BUILT_IN}
    for prefix, schema in schemas.items():
        for name, field in schema.model_fields.items():
            assert field.description and f"{prefix}.{field.alias or name}" in shown, (prefix, name)
    assert all(meaning for _, meaning in shown.values())
    assert shown["protocol.depth"][0] == "<code>100</code>" and "at most 10,000" in shown["protocol.depth"][1]
    assert {"dataset.columns.user", "dataset.items.text", "dataset.filters.NAME.min"} <= shown.keys()


def test_the_reference_has_every_command_and_option(site):
    sections = dict(re.findall(r'<h2 id="recsys-([\w-]+)">(.*?)(?=<h2|</article>)', reference(site, "commands"), re.S))
    assert set(re.findall(r"^  ([a-z][a-z-]+)  ", recsys("--help").stdout, re.MULTILINE)) == sections.keys()
    for option in re.findall(r"--[a-z-]+ ", recsys("export", "--help").stdout):
        assert option == "--help " or option.strip() in html.unescape(sections["export"]), option
