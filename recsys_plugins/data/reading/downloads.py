"""Find or download the datasets that can be given by name, such as `ml-1m`."""

import logging
import os
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from recsys_plugins.console import logger, shows_progress
from recsys_plugins.errors import UserError, require_recbole, unknown
from recsys_plugins.storage import atomic_folder, writing

DEFAULT_DATASET = "ml-100k"
DATASETS = Path("dataset")
MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens"
CHECKSUMS = {
    "ml-1m": "md5:c4d9eecfca2ab87c1945afe126590906",
    "ml-20m": "md5:cd245b17a1ae2cc31bb14903e1204af3",
    "ml-25m": "md5:6b51fb2759a8657d3bfcbfc42b592ada",
    "ml-32m": "md5:d472be332d4daa821edc399621853b57",
    "ml-latest-small": "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
}
_CONNECT_SECONDS, _SILENCE_SECONDS = 4, 30
_WANTED = ("ratings", "movies", "users", "README")


def named_folder(name: str) -> Path:
    """Return the folder of the dataset with this name.

    ML-100K comes with RecBole. Other names are looked for in `dataset/`, and then among the MovieLens editions.
    """
    if name.lower() == DEFAULT_DATASET:
        require_recbole()
        return Path(str(distribution("recbole").locate_file(f"recbole/dataset_example/{DEFAULT_DATASET}")))
    if (DATASETS / name).is_dir():
        return DATASETS / name
    if name.lower() in CHECKSUMS:
        return _movielens(name.lower())
    if Path(name).suffix or len(Path(name).parts) > 1:
        raise UserError(f"There is no file or folder {Path(name).absolute()}.")
    local = [folder.name for folder in DATASETS.glob("*") if folder.is_dir()]
    raise unknown("dataset, file or folder", name, [DEFAULT_DATASET, *CHECKSUMS, *local])


def _movielens(name: str) -> Path:
    """Return the cached folder of a MovieLens edition. The first call unpacks it, and downloads it if needed."""
    import pooch

    from recsys_plugins.cache import cache_folder

    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    archive = DATASETS / f"{name}.zip"
    algorithm, checksum = CHECKSUMS[name].split(":")
    if not archive.is_file():
        archive = _download(name, folder.parent)
    elif pooch.file_hash(str(archive), algorithm) != checksum:
        raise UserError(
            f"{archive} does not have the published checksum. Fetch it again or, to use it as it is, "
            f"unpack it as {DATASETS / name}."
        )
    try:
        with zipfile.ZipFile(archive) as packed, atomic_folder(folder) as draft:
            packed.extractall(draft, [member for member in packed.namelist() if Path(member).stem in _WANTED])
    except OSError:
        # Another command may have unpacked it in the meantime.
        if not folder.is_dir():
            raise
    return folder


def _download(name: str, cache: Path) -> Path:
    """Download the archive of a MovieLens edition into `cache`, verify its checksum, and return its path."""
    import pooch
    import requests

    url = f"{os.environ.get('RECSYS_MOVIELENS_URL', MOVIELENS_URL).rstrip('/')}/{name}.zip"
    by_hand = f"Fetch {url} yourself and save it as {(DATASETS / f'{name}.zip').absolute()}, or unpack it there."
    logger.info(f"Downloading {url} to {cache}. GroupLens's terms of use are in the archive's README.")
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=shows_progress(), timeout=(_CONNECT_SECONDS, _SILENCE_SECONDS))
    try:
        return Path(pooch.retrieve(url, CHECKSUMS[name], f"{name}.zip", cache, downloader=downloader))
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise UserError(f"{name} could not be downloaded ({cause}). {by_hand}") from None
    except ValueError:
        raise UserError(f"The download does not have the published checksum, and was discarded. {by_hand}") from None
    except OSError:
        with writing(cache / f"{name}.zip"):
            raise
