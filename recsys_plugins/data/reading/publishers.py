"""Recognise the files of MovieLens, Book-Crossing and RecBole, and read each in the way that it was published."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from recsys_plugins.data.features import FeatureColumns
from recsys_plugins.data.names import plain
from recsys_plugins.data.reading.files import read_table
from recsys_plugins.data.reading.spec import FileFormat, TableInput
from recsys_plugins.data.reading.table import RawTable

_GENRES = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama", "Fantasy",
    "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western",
)  # fmt: skip
_OCCUPATIONS = (
    "other", "academic/educator", "artist", "clerical/admin", "college/grad student", "customer service",
    "doctor/health care", "executive/managerial", "farmer", "homemaker", "K-12 student", "lawyer", "programmer",
    "retired", "sales/marketing", "scientist", "self-employed", "technician/engineer", "tradesman/craftsman",
    "unemployed", "writer",
)  # fmt: skip
_FILM = FeatureColumns(text=["title", "genres"], multi_valued={"genres": "|"})
_VIEWER = FeatureColumns(categorical=["gender", "occupation"], numeric=["age"])


@dataclass(frozen=True)
class Published:
    """How to recognise and read one published file.

    Both the name and the first line must match, so that an unrelated file called `users.dat` is read in the usual way.

    Attributes:
        name: A regular expression for the file's name.
        first_line: A regular expression for the start of its first line.
        format: How the file is written.
        tidy: A function that cleans the table after it has been read.
        features: The columns to use as features, unless the user lists others.
    """

    name: str = ".*"
    first_line: str = ""
    format: FileFormat = field(default_factory=FileFormat)
    tidy: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    features: FeatureColumns | None = None


def open_table(source: TableInput, file_format: FileFormat, known: set[str], scope: str) -> RawTable:
    """Read a table as `read_table` does. For a published file, fill in the settings that the user left out."""
    published = _recognise(source) if isinstance(source, Path) and source.is_file() else Published()
    given = file_format.model_dump(include=set(FileFormat.model_fields), exclude_defaults=True)
    table = read_table(source, published.format.model_copy(update=given), known, scope)
    if published.tidy and not file_format.names:
        table = replace(table, frame=published.tidy(table.frame.astype("str")))
    is_book_crossing = {"userid", "isbn", "bookrating"} <= set(map(plain, table.names))
    return replace(table, default_features=published.features, unrated=0 if is_book_crossing else None)


def _recognise(path: Path) -> Published:
    """Return the entry of `_PUBLISHED` that matches the file, or an entry without any settings."""
    with path.open("rb") as file:
        line = file.readline(1000).decode("latin-1").removeprefix("ï»¿")  # the byte order mark of UTF-8
    matches = (p for p in _PUBLISHED if re.fullmatch(p.name, path.name, re.I) and re.match(p.first_line, line))
    return next(matches, Published())


def _genres_from_flags(films: pd.DataFrame) -> pd.DataFrame:
    """Join ML-100K's columns of 0 and 1, one for each genre, into a single column `genres`."""
    flags = (films[list(_GENRES)] == "1").to_numpy()
    return films.assign(genres=["|".join(g for g, on in zip(_GENRES, row, strict=True) if on) for row in flags])


def _titles_with_years(films: pd.DataFrame) -> pd.DataFrame:
    """Give RecBole's copy of MovieLens the columns of the original, which has the year in the title."""
    title, year = films["movie_title:token_seq"], films["release_year:token"]
    return pd.DataFrame(
        {
            "item_id": films["item_id:token"],
            "title": title.mask(year.str.isdigit(), title + " (" + year + ")"),
            "genres": films.iloc[:, -1].str.replace(" ", "|"),
        }
    )


def _without_placeholder(films: pd.DataFrame) -> pd.DataFrame:
    """Empty the cells in which MovieLens says that a film has no genres."""
    return films.replace({"genres": {"(no genres listed)": ""}})


def _occupations_in_words(viewers: pd.DataFrame) -> pd.DataFrame:
    """Replace ML-1M's occupation codes with their names."""
    return viewers.replace({"occupation": {str(code): name for code, name in enumerate(_OCCUPATIONS)}})


def _numbers_between(cells: pd.Series, low: int, high: int) -> pd.Series:
    """Return the cells as numbers, with NaN outside the bounds. Book-Crossing has ages of 244 and years of 0."""
    values = pd.to_numeric(cells, errors="coerce")
    return values.where(values.between(low, high))


def _tidy_books(books: pd.DataFrame) -> pd.DataFrame:
    """Decode the HTML entities in Book-Crossing's books, and remove impossible years."""
    title, author, year, publisher = (books.iloc[:, place] for place in range(1, 5))
    words = {"title": title, "author": author, "publisher": publisher}
    return books.assign(
        **{name: cells.map(html.unescape) for name, cells in words.items()}, year=_numbers_between(year, 1000, 2006)
    )


def _tidy_readers(readers: pd.DataFrame) -> pd.DataFrame:
    """Take the country from the location of Book-Crossing's users, and remove impossible ages."""
    country = readers["Location"].str.replace(r"^.*,", "", regex=True).str.strip(' "')
    return readers.rename(columns={"Age": "age"}).assign(
        country=country.mask(country == "n/a"), age=_numbers_between(readers["Age"], 5, 100)
    )


def _headerless(separator: str, *names: str) -> FileFormat:
    """Return the format of an old MovieLens file, which is in Latin-1 and has neither a header nor quotes."""
    return FileFormat(encoding="latin-1", separator=separator, quoted=False, names=list(names))


_ATOMIC = FileFormat(separator="\t", quoted=False, header=True)
_BOOK_CROSSING = FileFormat(encoding="latin-1", separator=";", escape="\\")
_BOOK = FeatureColumns(text=["title", "author"], categorical=["author", "publisher"], numeric=["year"])
_READER = FeatureColumns(categorical=["country"], numeric=["age"])
_FILMS = ["item_id", "title", "genres"]
_RATINGS = ("user_id", "item_id", "rating", "timestamp")

_PUBLISHED = (
    Published(r"u\.data|u\w\.(base|test)", r"(\d+\t){3}\d+\s*$", _headerless("\t", *_RATINGS)),
    Published(
        r"u\.item",
        r"\d+\|.*(\|[01]){19}\s*$",
        _headerless("|", "item_id", "title", "release_date", "video_release_date", "url", *_GENRES),
        _genres_from_flags,
        _FILM,
    ),
    Published(
        r"u\.user",
        r"\d+\|\d+\|[MF]\|",
        _headerless("|", "user_id", "age", "gender", "occupation", "zip_code"),
        features=_VIEWER,
    ),
    Published(r"ratings\.dat", r"\d+::\d+::[\d.]+::\d+\s*$", _headerless("::", *_RATINGS)),
    # The 10M edition, whose first film has other genres, is in UTF-8.
    Published(r"movies\.dat", r"1::Toy Story.*::Adventure", FileFormat(names=_FILMS, separator="::"), features=_FILM),
    Published(r"movies\.dat", r"\d+::.*::", _headerless("::", *_FILMS), features=_FILM),
    Published(
        r"users\.dat",
        r"\d+::[MF]::",
        _headerless("::", "user_id", "gender", "age", "occupation", "zip_code"),
        _occupations_in_words,
        _VIEWER,
    ),
    Published(first_line=r"movieId,title,genres\s*$", tidy=_without_placeholder, features=_FILM),
    Published(first_line='"User-ID";"ISBN";"Book-Rating"', format=_BOOK_CROSSING),
    Published(".*", '"ISBN";"Book-Title";"Book-Author";"Year-Of-Publication";"Pub', _BOOK_CROSSING, _tidy_books, _BOOK),
    Published(".*", '"User-ID";"Location";"Age"', _BOOK_CROSSING, _tidy_readers, _READER),
    Published(first_line="ISBN,Book-Title,Book-Author,Year-Of-Publication,Publisher", tidy=_tidy_books, features=_BOOK),
    Published(first_line=r"User-ID,Location,Age\s*$", tidy=_tidy_readers, features=_READER),
    Published(
        r"ml-.*\.item",
        r"item_id:token\tmovie_title:token_seq\trelease_year:token\t(class|genre):token_seq\s*$",
        _ATOMIC,
        _titles_with_years,
        _FILM,
    ),
    Published(r"ml-.*\.user", r"user_id:token\tage:token\tgender:token\toccupation:", _ATOMIC, features=_VIEWER),
    Published(first_line=r"[^\t]+:(token|float)(_seq)?\t", format=_ATOMIC),
)
