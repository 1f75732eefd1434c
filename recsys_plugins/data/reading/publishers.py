"""Files whose publishers' ways are known: MovieLens, Book-Crossing and RecBole's atomic files."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from recsys_plugins.data.features import FeatureColumns
from recsys_plugins.data.reading.files import read_table
from recsys_plugins.data.reading.names import plain
from recsys_plugins.data.reading.spec import FileFormat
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
    """A file is known by its name and its first line, so that a user's own `users.dat` is left alone."""

    name: str = ".*"
    first_line: str = ""
    format: FileFormat = field(default_factory=FileFormat)
    tidy: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    features: FeatureColumns | None = None
    unrated: float | None = None


Opened: TypeAlias = tuple[RawTable, Published]


def open_table(source: Path | pd.DataFrame, form: FileFormat, known: set[str], scope: str) -> Opened:
    """The table, read as its publisher wrote it wherever `form` does not say otherwise."""
    published = _recognise(source) if isinstance(source, Path) and source.is_file() else Published()
    given = form.model_dump(include=set(FileFormat.model_fields), exclude_defaults=True)
    table = read_table(source, published.format.model_copy(update=given), known, scope)
    if published.tidy and not form.names:
        table = replace(table, frame=published.tidy(table.frame.astype("str")))
    if {"userid", "isbn", "bookrating"} <= set(map(plain, table.names)):
        published = replace(published, unrated=0)
    return table, published


def _recognise(path: Path) -> Published:
    with path.open("rb") as file:
        line = file.readline(1000).decode("latin-1").removeprefix("ï»¿")
    matches = (p for p in _PUBLISHED if re.fullmatch(p.name, path.name, re.I) and re.match(p.first_line, line))
    return next(matches, Published())


def _genres_from_flags(films: pd.DataFrame) -> pd.DataFrame:
    flags = (films[list(_GENRES)] == "1").to_numpy()
    return films.assign(genres=["|".join(g for g, on in zip(_GENRES, row, strict=True) if on) for row in flags])


def _titles_with_years(films: pd.DataFrame) -> pd.DataFrame:
    title, year = films["movie_title:token_seq"], films["release_year:token"]
    return pd.DataFrame(
        {
            "item_id": films["item_id:token"],
            "title": title.mask(year.str.isdigit(), title + " (" + year + ")"),
            "genres": films.iloc[:, -1].str.replace(" ", "|"),
        }
    )


def _without_placeholder(films: pd.DataFrame) -> pd.DataFrame:
    return films.replace({"genres": {"(no genres listed)": ""}})


def _occupations_in_words(viewers: pd.DataFrame) -> pd.DataFrame:
    return viewers.replace({"occupation": {str(code): name for code, name in enumerate(_OCCUPATIONS)}})


def _plausible(cells: pd.Series, low: int, high: int) -> pd.Series:
    """Book-Crossing's members typed these: there are ages of 244, and years of 0."""
    values = pd.to_numeric(cells, errors="coerce")
    return values.where(values.between(low, high))


def _books(books: pd.DataFrame) -> pd.DataFrame:
    title, author, year, publisher = (books.iloc[:, place] for place in range(1, 5))
    words = {"title": title, "author": author, "publisher": publisher}
    return books.assign(
        **{name: cells.map(html.unescape) for name, cells in words.items()}, year=_plausible(year, 1000, 2006)
    )


def _readers(readers: pd.DataFrame) -> pd.DataFrame:
    country = readers["Location"].str.replace(r"^.*,", "", regex=True).str.strip(' "')
    return readers.rename(columns={"Age": "age"}).assign(
        country=country.mask(country == "n/a"), age=_plausible(readers["Age"], 5, 100)
    )


def _headerless(separator: str, *names: str) -> FileFormat:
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
    Published(".*", '"ISBN";"Book-Title";"Book-Author";"Year-Of-Publication";"Pub', _BOOK_CROSSING, _books, _BOOK),
    Published(".*", '"User-ID";"Location";"Age"', _BOOK_CROSSING, _readers, _READER),
    Published(first_line="ISBN,Book-Title,Book-Author,Year-Of-Publication,Publisher", tidy=_books, features=_BOOK),
    Published(first_line=r"User-ID,Location,Age\s*$", tidy=_readers, features=_READER),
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
