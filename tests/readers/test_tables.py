import json
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.readers.logs import quiz, write_lines
from tinyops.errors import InputError
from tinyops.readers.limits import LIMITS
from tinyops.readers.responses import read_responses, read_trials
from tinyops.records import Item

CLEAN = {"a": {"007": 1.0, "q2": 0.5}, "b": {"007": 0.0}}
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "indexed.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "tsv": lambda table, path: table.to_csv(path, sep="\t", index=False, lineterminator="\r\n"),
    "parquet": lambda table, path: table.set_index("model").to_parquet(path),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "xlsx": lambda table, path: table.to_excel(path, startrow=2, startcol=1, index=False),
}


def as_dict(table):
    return {model: row.dropna().to_dict() for model, row in table.set_index("model").iterrows()}


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="scores.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_responses(tmp_path / name, **options)

    return read_text


names = st.text('0179ab ,;"é/', min_size=1, max_size=5).map(lambda name: " ".join(name.split())).filter(bool)
matrices = st.dictionaries(
    names, st.dictionaries(names, st.sampled_from([0, 0.25, 1]), min_size=1, max_size=4), min_size=1, max_size=4
)


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(scores=matrices)
def test_every_format_and_layout_gives_back_what_was_written(kind, scores):
    wide = pd.DataFrame([{"model": model} | row for model, row in scores.items()])
    entries = [(model, *entry) for model, row in scores.items() for entry in row.items()]
    with tempfile.TemporaryDirectory() as folder:
        for table in (wide, pd.DataFrame(entries, columns=["model", "item_id", "score"])):
            WRITERS[kind](table, path := Path(folder, f"scores.{kind}"))
            assert as_dict(read_responses(path)) == scores


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffModel ;007; q2\r\na;TRUE;0,5\r\n;;\r\nb;false;\r\n\r\n",
        "Model results, 2024\n\nmodel,007,q2\na,1,50%\nb,0,NA\n\nSource: us\n",
        "model,Remarks,007,q2,Average\na,checked,1,0.5,0.75\nb,,0,,0\nTotal,,1,0.5,1.5\nMean,,0.5,0.5,0.4\n",
        ",007,q2\na,1,0.5\nb,0,\n",
        '"","model","007","q2"\n"1","a",1,0.5\n"2","b",0,NA\n',
        '"X","007","q2"\n"a",1,0.5\n"b",0,NA\n',
        '"","X.1","X","007","q2"\n"1",1,"a",1,0.5\n"2",2,"b",0,NA\n',
        "X,model,007,q2\n1,a,1,0.5\n2,b,0,NA\n",
        "007,q2,x\n1,0.5,a\0\n0,,\x1b[32mb\x1b[0m\n",
        "V1,007,q2\na,1,0.5\nb,0,\n",
        "index,007,q2\na,1,0.5\nb,0,\n",
        "model\t007\tq2\n1\ta\t1\t0.5\n2\tb\t0\tNA\n",
        'model, 007, q2\n"a", 1, "0.5"\nb, 0\n',
        "model,007,q2,\na,1,,\nmodel,007,q2,\na,1,0.5,\nb,0,,\n",
        "Item ID,Score,Model Name,note\n007,1,a,x\nq2,.5,a,\n007,0,b,\nq2,,b,\n007,1.0,a,again\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, text):
    assert as_dict(read(text)) == as_dict(read(text, "scores.tsv")) == CLEAN


@pytest.mark.parametrize("item", [",9", ";b", ",;,a"])
def test_a_tsv_files_names_may_start_with_another_delimiter(read, item):
    assert as_dict(read(f"model\t{item}\r\na\t1\r\n", "scores.tsv")) == {"a": {item: 1.0}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\nmodel,q1,q2\na,1,0\n\nb,0,85\n", "row 5, column 'q2' holds '85'"),
        ("X,model\n1,a\n85,b\n1,c\n", "row 3, column 'X' holds '85'"),
        ("model,q1\na b,1\na\u00a0b,0\n", "row 2 and .*row 3 give 'a b' different scores"),
        ("model,q1\na,-0.1\n", "row 2, column 'q1' holds '-0.1'"),
        ("model,q1\na,maybe\nb,1\n", "row 2, column 'q1' holds 'maybe'"),
        ("model,q1\na,maybe\n", "its column 'q1' has none"),
        ("model,q1\na,1\nb,1\na,0\n", "row 2 and .*row 4 give 'a' different scores on item 'q1'"),
        ("model,item,score\na,q1,1\na,q2,1\na,q1,0\n", "row 2 and .*row 4 give 'a' different scores on item 'q1'"),
        ("model,q1,q1\na,1,0\n", "column 'q1' twice"),
        ("model,Model,q1\na,b,0\n", "both columns 'model' and 'Model'"),
        ("model,q1,,q3\na,1,0,1\n", "column 3 has cells but no header"),
        ("model,q1\na,0,5\nb,1\n", "row 2 has more cells"),
        ("model,q1\na,1\n,0\n", "row 3 has a score but no model"),
        ("item_id,score\nq1,1\n,0\n", "row 3 has a score but no item"),
        (",q1\n0,1\n1,0\n", "no 'model' column"),
        ("item_id,acc\nq1,1\n", "no 'score' column among: 'item_id', 'acc'"),
        ('model,q1\n"a,1\nb,0\n', "quotation marks"),
        ("model,q1\na,\n", "holds no scores"),
        ("", "holds no scores"),
        ("model,q1\né,1\n".encode("cp1252"), "not UTF-8"),
        ("model,date,q1\na,01/02/2024,1\n", "row 2.*'01/02/2024'.*day or the month"),
        ("model,date,q1\na,soon,1\n", "row 2: 'soon' is not a date"),
    ],
)
def test_a_fault_is_reported_with_its_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.jsonl", "a.json", "a.eval", "a.pickle", "a.docx"])
def test_a_damaged_file_is_one_line_that_names_it(read, name):
    with pytest.raises(InputError, match=f"^[^\n]*{name}[^\n]*$"):
        read("{not what the name says", name)


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-02-01T10:00:00Z", "2024/03/25"),
        ("01/02/2024", "25/03/2024"),
        ("2/1/24", "3/25/24"),
        ("1.2.2024", "25-Mar-2024"),
        ('"Feb 1, 2024"', "20240325"),
        ("45323", "1711324800000"),
    ],
)
def test_dates_have_one_spelling(read, dates):
    table = read("model,date,q1\na,{},1\nb,{},0\nc,,1\n".format(*dates))
    assert table.date.dropna().tolist() == ["2024-02-01", "2024-03-25"]


def test_json_mappings_and_py_irt(read, tmp_path):
    records = [{"subject_id": model, "responses": row} for model, row in CLEAN.items()]
    assert as_dict(read_responses(write_lines(tmp_path / "irt.jsonlines", records))) == CLEAN
    assert as_dict(read(json.dumps(CLEAN["a"]), "a.json")) == {"a": CLEAN["a"]}
    with pytest.raises(InputError, match=r"line 2.*'q1' has two different values"):
        read('\n{"model": "a", "q1": 1, "q1": 0}', "a.jsonl")
    with pytest.raises(InputError, match=r"line 1, column 'q1' holds '\[1\]'"):
        read('{"model": "a", "q1": [1]}\n{"model": "b", "q1": 1}', "a.jsonl")


def test_a_workbook_is_read_from_its_one_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on the scores"])
    sheet = book.create_sheet("scores")
    for row in (["model", "007", "q2"], ["a", True, 0.5], ["b", 0]):
        sheet.append(row)
    book.save(path := tmp_path / "scores.xlsx")
    assert as_dict(read_responses(path)) == CLEAN
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="each of the sheets 'scores', 'scores Copy'"):
        read_responses(path)


def test_sources_are_joined_and_left_unchanged():
    first = pd.DataFrame({"007": [1, 0]}, index=["a", "b"])
    second = pd.DataFrame({"model": ["a", "a"], "item_id": ["q2", "007"], "score": [0.5, 1], "step": 10})
    copies = first.copy(), second.copy()
    joined = read_responses(first, second)
    assert as_dict(joined.drop(columns="step")) == CLEAN
    assert joined.step.tolist() == pytest.approx([10, np.nan], nan_ok=True)
    assert first.equals(copies[0])
    assert second.equals(copies[1])


def test_trials_are_averaged_and_kept():
    long = pd.DataFrame({"model": "a", "item": list("xxxyy"), "trial": [0, 1, 2, 0, 2], "score": [1, 1, 0, 0, 1]})
    wide = long.pivot(index=["model", "trial"], columns="item", values="score")
    for table in (long, wide):
        assert as_dict(read_responses(table)) == {"a": {"x": 2 / 3, "y": 0.5}}
        np.testing.assert_equal(read_trials(table).to_numpy(), [[1, 1, 0], [0, np.nan, 1]])


def test_columns_and_rows_are_matched_to_items(read):
    expected = {"a": {"quiz_1": 1, "quiz_0": 0}}
    assert as_dict(read("model,QUIZ 1,quiz_0\na,1,0\n", items=quiz())) == expected
    assert as_dict(read("model,question,correct\na,Quiz  1?,1\na,quiz 0?,0\n", items=quiz())) == expected
    with pytest.raises(InputError, match="the column 'Size' is not one of the items"):
        read("model,quiz_0,Size\na,1,1\n", items=quiz())
    with pytest.raises(InputError, match="row 3: 'quiz_9' is not one of the items, nor are 1 more"):
        read("item_id,score\nquiz_0,1\nquiz_9,1\n0,1\n", items=quiz())


@pytest.mark.parametrize("unit", ["bytes", "models", "items", "scores"])
@pytest.mark.parametrize("text", ["model,q1,q2\na,1,0\nb,0,1\n", "model,item,score\na,q1,0\nb,q2,1\n"])
def test_past_a_limit_a_table_is_refused(read, monkeypatch, unit, text):
    monkeypatch.setitem(LIMITS, unit, 1)
    with pytest.raises(InputError, match=f"{unit}, and the limit is 1"):
        read(text)


def test_a_real_matrix_reads_as_pandas_reads_it(shared):
    path = shared / "data/matrices/alpaca_eval/responses.parquet"
    pd.testing.assert_frame_equal(read_responses(path), pd.read_parquet(path), check_dtype=False)


@pytest.mark.parametrize(
    "typed", ["Café\u00a0m-1", "Café\u202fm-1", "Café  m-1", "Cafe\u0301 m-1", "Café m\u20111", "\ufeffCafé m-1\u200b"]
)
def test_names_that_look_the_same_are_one_model_and_one_item(read, tmp_path, typed):
    name = "Café m-1"
    assert as_dict(read(f"model,item,score\n{name},q1,1\n{typed},q2,0\n")) == {name: {"q1": 1, "q2": 0}}
    assert read_trials(tmp_path / "scores.csv", model=typed).shape == (2, 1)
    assert as_dict(read(f"model,item,score\na,{name},1\nb,{typed},0\n")) == {"a": {name: 1}, "b": {name: 0}}
    assert read(f"model,run,q1\na,{name},1\nb,{typed},0\n").run.tolist() == [name, name]
    joined = read_responses(pd.DataFrame({"model": [name], "q1": [1]}), pd.DataFrame({"model": [typed], "q2": [0]}))
    assert as_dict(joined) == {name: {"q1": 1, "q2": 0}}


def test_an_item_may_be_called_x(read):
    assert as_dict(read("X,model,q2\n1,a,0\n0,b,1\n")) == {"a": {"X": 1, "q2": 0}, "b": {"X": 0, "q2": 1}}


def test_ids_that_r_has_renamed_find_their_items(read):
    items = [Item(name, "quiz", "quiz") for name in ("007", "arc/7", "a-b c", "_x")]
    table = read('"X","X007","arc.7","a.b.c","X_x"\n"m",1,0,0.5,1\n', items=items)
    assert as_dict(table) == {"m": {"007": 1, "arc/7": 0, "a-b c": 0.5, "_x": 1}}
