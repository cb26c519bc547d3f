import csv
import io

from hypothesis import example, given
from hypothesis import strategies as st

from rlsys import InputError
from rlsys.core.tables import keyed_rows

CELLS = st.text('ab ,;|\t"\n()#', max_size=8).map(lambda text: f"x{text}")


@given(
    st.lists(st.fixed_dictionaries({"id": CELLS, "text": CELLS, "note": CELLS}), min_size=1),
    st.permutations(["id", "text", "note"]),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example([{"id": "x", "text": "x(", "note": "x)\n"}], ["id", "text", "note"], ",", 0)
def test_what_a_spreadsheet_saves_is_read_by_column(rows, order, separator, quoting):
    saved = io.StringIO()
    writer = csv.DictWriter(saved, order, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    found = [row.cells for row in keyed_rows(saved.getvalue(), "table", "id", "text")]
    assert found == [[" ".join(row[key].split()) for key in ("id", "text")] for row in rows]


@given(st.lists(st.sampled_from(["id", "text", *'a ,;|\t"\n\n(#']), max_size=30).map("".join))
def test_any_text_gives_rows_or_a_message_with_the_line(text):
    try:
        assert all(row.cells for row in keyed_rows(text, "table", "id", "text"))
    except InputError as error:
        assert str(error).startswith("table, line ")
