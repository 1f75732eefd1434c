"""Made-up rows in the publishers' formats."""

from pathlib import Path

import pandas as pd
import pytest

from recsys_plugins.data.loading import load_data
from recsys_plugins.data.reading.downloads import named_folder
from tests.helpers import split_of

FLAGS = "|0|1" + "|0" * 15 + "|1|0"
MOVIELENS = {
    "100k": {
        "u.data": "1\t7\t4\t900000000\n",
        "u.item": f'7|"Été", Un (1990)|01-Jan-1990||http://example.org{FLAGS}\n'.encode("latin-1"),
        "u.user": "1|25|F|writer|00001\n",
        "u.info": "1 users\n",
    },
    "1m": {
        "ratings.dat": "1::7::4::900000000\n",
        "movies.dat": '7::"Été", Un (1990)::Action|War\n'.encode("latin-1"),
        "users.dat": "1::F::25::20::00001\n",
    },
    "csv": {
        "ratings.csv": "userId,movieId,rating,timestamp\r\n1,7,4.0,900000000\r\n",
        "movies.csv": 'movieId,title,genres\r\n7,"""Été"", Un (1990)",Action|War\r\n',
        "tags.csv": "userId,movieId,tag,timestamp\r\n",
    },
}


@pytest.fixture
def folder(write):
    def folder(files):
        for name, content in files.items():
            write(f"folder/{name}", content)
        return Path("folder")

    return folder


@pytest.mark.parametrize("edition", MOVIELENS)
def test_movielens(folder, load, rows, edition):
    path = folder(MOVIELENS[edition])
    data = load(path)
    assert rows(path) == [["1", "7", 4, 900000000]]
    assert data.items.frame.loc["7"].to_dict() == {"title": '"Été", Un (1990)', "genres": "Action|War"}
    assert data.items.features[0].values == ["Action", "War"]
    viewers = {} if edition == "csv" else {"1": {"gender": "F", "occupation": "writer", "age": 25}}
    assert data.users.frame.to_dict("index") == viewers


def test_movielens_10m_is_in_utf_8(folder, load):
    films = "1::Toy Story (1995)::Adventure\n7::Été (1990)::War\n"
    assert load(folder(MOVIELENS["1m"] | {"movies.dat": films})).items.frame.loc["7", "title"] == "Été (1990)"


def test_movielens_own_folds_with_its_features(folder, write, load):
    folder(MOVIELENS["100k"] | {"u1.base": "1\t7\t4\t900000000\n", "u1.test": "1\t8\t2\t900000001\n"})
    data = load(write("folder/u1.yaml", "{interactions: u1.base, test: u1.test, users: u.user, items: u.item}"))
    assert data.events["part"].tolist() == ["train", "test"]
    assert (data.users.frame.loc["1", "age"], data.items.frame.loc["7", "genres"]) == (25, "Action|War")


def test_the_default_dataset_splits_like_grouplens_file_and_has_features(write, load, ml100k_loo):
    _, *lines = (named_folder("ml-100k") / "ml-100k.inter").read_text().splitlines(keepends=True)
    for part, held in split_of(load(write("ml/u.data", "".join(lines)).parent)).parts.items():
        pd.testing.assert_frame_equal(held, ml100k_loo.parts[part])
    assert ml100k_loo.items.frame.loc["1", "title"] == "Toy Story (1995)"
    features = [*ml100k_loo.users.features, *ml100k_loo.items.features]
    assert {f.name: len(f.values) for f in features} == {"gender": 2, "occupation": 21, "age": 0, "genres": 19}


BOOK_CROSSING = {
    "kaggle": {
        "Ratings.csv": "User-ID,ISBN,Book-Rating\n1,012345678X,0\n2,0000000001,8\n",
        "Users.csv": 'User-ID,Location,Age\n1,"ávila, ""n/a"", spain",30.0\n2,"n/a, n/a, n/a",244.0\n',
        "Books.csv": "ISBN,Book-Title,Book-Author,Year-Of-Publication,Publisher\n"
        '012345678X,"""Tea"" &amp; Café",Ann Other,0,Press\n',
    },
    "original": {
        "BX-Book-Ratings.csv": '"User-ID";"ISBN";"Book-Rating"\r\n"1";"012345678X";"0"\r\n"2";"0000000001";"8"\r\n',
        "BX-Users.csv": b'"User-ID";"Location";"Age"\r\n"1";"\xe1vila, \\"n/a\\", spain";"30"\r\n"2";"n/a";NULL\r\n',
        "BX-Books.csv": b'"ISBN";"Book-Title";"Book-Author";"Year-Of-Publication";"Publisher"\r\n'
        b'"012345678X";"\\"Tea\\" &amp; Caf\xe9";"Ann Other";"0";"Press"\r\n',
    },
}


@pytest.mark.parametrize("form", BOOK_CROSSING)
def test_book_crossing(folder, load, form):
    path = folder(BOOK_CROSSING[form])
    data = load(path, min_rating=5)
    assert data.events.to_csv(index=False, header=False) == "1,012345678X,\n2,0000000001,8.0\n"
    assert data.users.frame.to_csv() == "user_id,country,age\n1,spain,30.0\n2,,\n"
    assert data.items.frame.to_csv(header=False) == '012345678X,"""Tea"" & Café",Ann Other,Press,\n'
    ratings = path / next(iter(BOOK_CROSSING[form]))
    assert load(ratings).events["rating"].count() == 1
    assert load(ratings, unrated=None).events["rating"].tolist() == [0, 8]


def test_atomic_files_bring_their_types_and_their_split(folder, load):
    header = "user_id:token\titem_id:token\n"
    item = 'item_id:token\ttitle:token_seq\ttags:token_seq\tbrand:token\tprice:float\nNA\t"Big mug\ta b\tAcme\t2.5\n'
    data = load(folder({"x.train.inter": header + "a\tNA\n", "x.test.inter": header + "a\tb\n", "x.item": item}))
    assert data.events["part"].tolist() == ["train", "test"]
    assert data.items.frame.loc["NA"].to_dict() == {"title": '"Big mug', "tags": "a b", "brand": "Acme", "price": 2.5}
    assert [(f.name, f.values) for f in data.items.features] == [
        ("brand", ["Acme"]),
        ("tags", ["a", "b"]),
        ("price", []),
    ]


def test_a_users_own_file_may_share_a_publishers_name(write, rows):
    assert rows(write("ratings.dat", "item,user\né,b\n")) == [["b", "é"]]


def test_a_folder_with_one_table_and_a_folder_with_several(write, refusal):
    write("dataset/mine/README.txt", "Sales")
    write("dataset/mine/sales.csv", "user,item\na,b\n")
    assert load_data("mine", {}).name == "mine"
    write("dataset/mine/returns.csv", "user,item\na,b\n")
    assert "returns.csv, sales.csv" in refusal(Path("dataset/mine"))
    assert "Did you mean 'mine'" in refusal(Path("mime"))
    assert "no file or folder" in refusal(Path("mine.csv"))
