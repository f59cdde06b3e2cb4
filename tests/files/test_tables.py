import pytest

from cmc_eval import InputError
from cmc_eval.files.column_names import find_columns
from cmc_eval.files.tables import read_table

ROWS = [["a.jpg", 'A dog, "Rex"; brown'], ["b.jpg", "Two cats, asleep"]]
BODY = 'a.jpg,"A dog, ""Rex""; brown"\nb.jpg,"Two cats, asleep"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return read_table(tmp_path / name, column_names=["image", "caption"])

    return read


@pytest.mark.parametrize(
    "text",
    [
        "image,caption\n" + BODY,
        ("image,caption\n" + BODY).replace("\n", "\r\n"),
        ("image,caption\n" + BODY).replace("\n", "\r"),
        '"IMAGE", "Caption"\n' + BODY.replace('jpg,"', 'jpg, "'),
        "\nimage,caption\n,\n" + BODY.replace("\n", "\n\n"),
        "My captions\n\nimage,caption\n" + BODY,
        "My captions,\nsaved today,\nimage,caption\n" + BODY,
        "Captions, by me, today\nimage,caption\n" + BODY,
        "image,caption,,\n" + BODY.replace("\n", ",,\n"),
        ",image,caption\n0," + BODY.replace("\nb", "\n1,b"),
        'image;caption\na.jpg;"A dog, ""Rex""; brown"\nb.jpg;Two cats, asleep\n',
        'sep=;\nimage;caption\na.jpg;"A dog, ""Rex""; brown"\nb.jpg;Two cats, asleep\n',
        'image\tcaption\na.jpg\tA dog, "Rex"; brown\nb.jpg\tTwo cats, asleep\n',
        'image| caption\na.jpg| A dog, "Rex"; brown\nb.jpg| Two cats, asleep\n',
    ],
)
def test_free_text_survives_every_form(read, text):
    table = read(text)
    assert (find_columns(table.header, ["caption", "image"]), table.rows) == ([1, 0], ROWS)


@pytest.mark.parametrize(
    "rows", [[["0,94", "0,37"], ["0,01", "0,96"]], [["a.jpg", "A hat, red"], ["b.jpg", "A hat, blue"]]]
)
@pytest.mark.parametrize("delimiter", ";|\t")
def test_commas_in_every_row_need_not_be_the_delimiter(read, rows, delimiter):
    assert read("\n".join(map(delimiter.join, rows))).rows == rows


def test_text_with_no_known_name_has_no_header(read):
    table = read(BODY)
    assert (table.header, table.rows, table.lines) == (None, ROWS, [1, 2])


def test_a_first_row_with_a_missing_cell_is_not_a_title(read):
    assert read("c.jpg,\n" + BODY).rows == [["c.jpg", ""], *ROWS]


@pytest.mark.parametrize("captions", [['"Hi" she said', "x", "y"], ['"open', "between", 'closed"']])
def test_stray_quotes_in_a_tsv_swallow_nothing(read, captions):
    rows = [[f"{number}.jpg", caption] for number, caption in enumerate(captions)]
    assert read("".join("\t".join(row) + "\n" for row in rows), "table.tsv").rows == rows


def test_a_quoted_cell_may_span_lines(read):
    table = read('a.jpg,"two\nlines"\nb.jpg,one\n')
    assert (table.rows[0][1], table.lines) == ("two\nlines", [1, 3])


def test_an_index_of_names_is_data(read):
    table = read(",caption\na.jpg,x\nb.jpg,y\n")
    assert (table.header, table.rows[0], table.index) == (["", "caption"], ["a.jpg", "x"], None)


@pytest.mark.parametrize(
    "text, message",
    [
        ("\n \n", "is empty"),
        ("image,caption\n", "a header and no rows"),
        ("image,caption\na.jpg,x\nb.jpg,one, two\nc.jpg,y\n", "line 3: expected 2 cells.*got 3"),
        ('image,caption\na.jpg,"open\nb.jpg,x\n', "after line 1.*quotes"),
    ],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
