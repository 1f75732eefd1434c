import pytest


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,rating,timestamp",
        "User-ID,ISBN,Book-Rating,Date",
        "CustomerID,StockCode,Stars,InvoiceDate",
        "USER_ID,product_id,interaction_score,Event Time",
        "user_id:token,item_id:token,rating:float,timestamp:float",
        "USER_ID:TOKEN,ITEM_ID:TOKEN,RATING:FLOAT,TIMESTAMP:FLOAT",
    ],
)
def test_usual_names_are_recognised_in_any_order_and_the_choice_is_printed(rows, capsys, header):
    names = header.split(",")
    assert rows(f"{','.join(names[::-1])},colour\n9,4,b,a,red\n") == [["a", "b", 4, 9]]
    printed = "user = {!r} (a), item = {!r} (b), rating = {!r} (4), time = {!r} (9). Other columns: 'colour'."
    assert printed.format(*names) in capsys.readouterr().err


def test_an_id_wins_over_a_name_and_a_session(rows):
    assert rows("session_id,product,title,user_id,product_id\ns,p,t,a,b\n") == [["a", "b"]]


def test_unknown_names_are_listed_with_the_setting_that_settles_it(rows, refusal):
    content = "Export of May\nwho,what,liking\nann,tea,3\n"
    message = refusal(content)
    assert "'who', 'what', 'liking'" in message
    assert "--set dataset.columns.user=NAME --set dataset.columns.item=NAME" in message
    assert rows(content, columns={"user": "Who", "item": "what", "rating": "3"}) == [["ann", "tea", 3]]
    assert "no column 'whom'" in refusal(content, columns__user="whom")
    assert "both user and item" in refusal(content, columns={"user": "who", "item": "who"})


@pytest.mark.parametrize("header", ["user_id,customer_id,item", "user_id,user_id,item"])
def test_two_columns_for_one_role_are_not_guessed_between(rows, refusal, header):
    assert "--set dataset.columns.user=NAME" in refusal(f"{header}\na,b,c\n")
    assert rows(f"{header}\na,b,c\n", columns__user="2") == [["b", "c"]]


def test_a_recognised_column_can_be_left_out(rows):
    assert rows("user,item,score,time\na,b,high,late\n", columns={"rating": "none", "time": None}) == [["a", "b"]]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("1 2\n3 4\n", ["1", "2"]),
        ("u1,i1\nu2,i22\n", ["u1", "i1"]),
        ("ann,tea\nann,jam\n", ["ann", "tea"]),
        ("1\t2\t881250949\n", ["1", "2", 881250949]),
        ("1::2::881250949::3\n", ["1", "2", 3, 881250949]),
        ("1\t2\t4.5E+00\t1,700,000,000\n", ["1", "2", 4.5, 1700000000]),
        ("1\t2\t1\u00a0700\u00a0000\u00a0000\n", ["1", "2", 1700000000]),
        ("1;2;3,5\n1;3;4,5\n", ["1", "2", 3.5]),
        ("1,034545104X,5\n2,0345451041,4\n", ["1", "034545104X", 5]),
    ],
)
def test_without_a_header_columns_go_by_position(rows, content, first):
    read = rows(content)
    assert (read[0], len(read)) == (first, content.count("\n"))


def test_positions_count_from_one(rows, refusal):
    assert rows("5,20,1\n", columns={"user": 3, "item": 2}) == [["1", "20", 5]]
    assert "count from 1" in refusal("5,20,1\n", columns__user="0")
    assert rows("5,20,1\n", names="rating,item,user") == [["1", "20", 5]]


def test_a_first_row_that_could_be_either_is_not_guessed_at(rows, refusal):
    content = "ann,tea\nbob,jam\n"
    assert "dataset.header=false" in refusal(content)
    assert "dataset.header=false" in refusal(content, columns={"user": 1, "item": 2})
    assert rows(content, header="false") == [["ann", "tea"], ["bob", "jam"]]
    assert rows(content, header="true", columns={"user": 1, "item": 2}) == [["bob", "jam"]]
