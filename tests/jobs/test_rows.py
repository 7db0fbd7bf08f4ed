import pytest

from vacot_agent.errors import RequestError
from vacot_agent.jobs.rows import read_rows

EXPECTED = [{"id": "007", "prompt": "a café, at noon", "start_image": "a.png"}, {"id": "2", "prompt": "a mug"}]


def rows_of(tmp_path, content, name="rows.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_rows(tmp_path / name))


@pytest.mark.parametrize(
    "text",
    [
        'id,prompt,start_image\n007,"a café, at noon",a.png\n2,a mug,\n',
        '\ufeffid,prompt,start_image\r\n007,"a café, at noon",a.png\r\n,,\r\n\r\n2,a mug',
        "sep=;\nID;Prompt;Start Image;;\n007;a café, at noon;a.png;;\n2;a mug;;;\n",
        "Spring shots\r\rid\tprompt\tstart_image\r007\ta café, at noon\ta.png\r2\ta mug\r",
        'id, prompt, start_image\n007, "a café, at noon", a.png \n 2 , a mug\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert [row.data for row in rows_of(tmp_path, text)] == EXPECTED


def test_a_bad_line_in_a_table_is_named_and_stops_no_other(tmp_path):
    rows = rows_of(tmp_path, b'id,prompt\n1,"two\nlines"\n2,a mug, red\n3,caf\xe9\n4,fine\n5,"open\n6,swallowed\n')
    assert [row.where.rpartition(" ")[2] for row in rows] == ["2", "4", "5", "6", "7"]
    assert rows[0].data["prompt"] == "two\nlines" and rows[3].data == {"id": "4", "prompt": "fine"}
    assert "quotes round" in rows[1].error and "UTF-8" in rows[2].error and "as far as line 8" in rows[4].error


def test_a_bad_json_line_is_named_and_stops_no_other(tmp_path):
    text = '\ufeff{"id": 1}\r\n\r\n{"id": \n[1]\n{"id": 1, "id": 2}\n' + "[" * 5000 + '\n{"prompt": "a\u2028b"}'
    first, cut, array, twice, deep, last = rows_of(tmp_path, text, "rows.JSONL")
    assert (first.data, last.data) == ({"id": 1}, {"prompt": "a\u2028b"})
    assert cut.where.endswith("rows.JSONL, line 3") and "JSON object" in cut.error
    assert "JSON object" in array.error and "'id' is given twice" in twice.error and deep.error


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("id,text\n1,a\n", "rows.csv", "no header line with a 'prompt' column"),
        ("id,prompt,Prompt\n", "rows.csv", "two columns are called 'prompt'"),
        ("id,prompt\n".encode("utf-16"), "rows.csv", "CSV UTF-8"),
        (b"PK", "rows.xlsx", "save it as one of those"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, name, message):
    with pytest.raises(RequestError, match=message):
        rows_of(tmp_path, content, name)
