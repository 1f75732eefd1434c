"""A hook of MkDocs that lays the site out like the repository, so that every link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_RELATIVE_LINK = re.compile(r"\]\(([^():#\s]+)[^()\s]*\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Move the manual under `docs/`, and add the README as the home page and every file that a page links to."""
    root = Path(config.docs_dir).parent.resolve()
    manual = [file for file in files if file.src_dir == config.docs_dir]
    for file in manual:
        files.remove(file)
    pages_and_images = {root / "docs" / file.src_uri for file in manual}
    pages_and_images |= {root / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")}
    linked = {
        (page.parent / target).resolve()
        for page in pages_and_images
        if page.suffix == ".md"
        for target in _RELATIVE_LINK.findall(page.read_text("utf-8"))
    }
    for path in sorted(pages_and_images | set(filter(Path.is_file, linked))):
        name = path.relative_to(root).as_posix()
        # A browser shows a .txt file, whereas it would download a .py or a .yaml file.
        destination = None if path in pages_and_images else f"{name}.txt"
        files.append(File(name, str(root), config.site_dir, config.use_directory_urls, dest_uri=destination))
    return files
