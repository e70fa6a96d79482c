import contextlib
import gzip
import itertools
import textwrap

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxlife
from jaxlife import evaluate
from jaxlife.games.life.settings import parse_rule
from tests.helpers import refusal

GLIDER = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
RLE = "#N Glider\nx = 3, y = 3, rule = B3/S23\nbob$2bo$3o!\n"
SEEDED = settings(derandomize=True, deadline=None, max_examples=150, database=None)
GRIDS = arrays(
    np.uint8, st.tuples(st.integers(1, 30), st.integers(1, 30)), elements=st.integers(0, 1)
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    def holding(content):
        path = folder / "pattern.rle"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    folder = tmp_path_factory.mktemp("patterns")
    return holding


def as_rle(cells, width):
    symbols = "$".join("".join("bo"[x] for x in row).rstrip("b") for row in cells).rstrip("$")
    runs = ((len(list(run)), symbol) for symbol, run in itertools.groupby(symbols))
    body = "".join(f"{count if count > 1 else ''}{symbol}" for count, symbol in runs)
    return "x = {1}, y = {0}\n".format(*cells.shape) + textwrap.fill(body + "!", width)


@pytest.mark.parametrize(
    "content",
    [
        RLE,
        RLE.replace("\n", "\r\n").encode("utf-8-sig"),
        RLE.replace("\n", "\r"),
        "#O Évariste\n".encode("cp1252") + RLE.encode(),
        "\n#CXRLE Pos=-1,-1\n\nX=3,Y=3,Rule=23/3\nbo$\n2b o$3\no!Found in 1969. 3$",
        "x = 0, y = 0, rule = B3/S23:T50,50\nbo$2bo$3o!",
        "bo$2bo$3o!",
        "!Name: Glider\n!\n.O.\n..O\nOOO\n",
        "\ufeff!Name: Glider\r\n.O  \r\n..O\r\nOOO\r\n\r\n",
        ".*\n..*\n***",
        RLE.encode("utf-16"),
        gzip.compress(RLE.encode(), mtime=0),
        RLE.replace("!", ""),
        RLE.replace("x = 3, y = 3", "x = 1, y = 2"),
        "#P -1 -1\n#R -1 -1\nbo$2bo$3o!",
        "#Life 1.05\n#D Glider\n#N\n#P 4 1\n***\n#P 5 -1\n*\n.*",
        "#Life 1.06\r\n0 -1\r\n1 0\r\n-1 1\r\n0 1\r\n1 1\r\n",
    ],
)
def test_files_as_people_have_them_read_as_the_clean_one(content, file):
    np.testing.assert_array_equal(
        jaxlife.read_pattern(file(content)), np.uint8(GLIDER), strict=True
    )


@SEEDED
@given(cells=GRIDS, width=st.integers(1, 70))
def test_what_is_written_is_read(cells, width, file):
    np.testing.assert_array_equal(jaxlife.read_pattern(file(as_rle(cells, width))), cells)
    rows = ["".join(".O"[x] for x in row) for row in cells]
    rows[1:-1] = [row.rstrip(".") for row in rows[1:-1]]
    np.testing.assert_array_equal(jaxlife.read_pattern(file("!\n" + "\n".join(rows))), cells)


@SEEDED
@given(
    text=st.sampled_from([RLE, ".O.\n..O\nOOO", "bo$2bo$3o!", "#Life 1.05\n#P 1 -2\n.*\n3 4"]),
    place=st.integers(0, 60),
    lost=st.integers(0, 9),
    added=st.binary(max_size=6)
    | st.text("0123456789bo$!xy=,#.O\n ²٣", max_size=12).map(str.encode),
)
def test_damage_gives_cells_or_a_message(text, place, lost, added, file):
    with contextlib.suppress(jaxlife.UsageError):
        cells = jaxlife.read_pattern(
            file(text.encode()[:place] + added + text.encode()[place + lost :])
        )
        assert cells.ndim == 2
        assert cells.max(initial=0) <= 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x = 99999999999, y = 3\no!", "line 1 .* at most 4,096"),
        ("x = 3, y = 3\n\n" + "9" * 9000 + "o!", "line 3 .* at most 4,096"),
        ("o" + "4000$" * 3 + "o!", "line 1 .* at most 4,096"),
        ("x = 3, y = 3\nbo$\n2bz!", "line 3 .*'z' is not two-state RLE"),
        ("x = 3, y = 3\nbo$2", "line 2 .* cut short"),
        ("[M2] (golly 4.0)\n#R B3/S23\n.*$..*$***$", "macrocell"),
        ("#MCell 4.20\n#L .A$..A$3A", "MCell"),
        ("! a glider\n.O\n2.O\n3O", "line 3 .*'2' is no cell"),
        ("! a row\n3O", "dblife"),
        ("#Life 1.06\n0 0\n99999 0", "at most 4,096"),
        (b"PK\3\4", "zip file"),
        (gzip.compress(RLE.encode(), mtime=0)[:-9], "damaged gzip"),
        (gzip.compress(b"." * 2**23, mtime=0), "4 MB"),
        ("x = 3\nbo!", "line 1 .* header"),
        ("!\n.O\n.Q", "line 3 .*'Q' is no cell"),
        ("#C only this", "holds no pattern"),
        (bytes(range(256)), "not text"),
        ("." * 2**22 + "O", "4 MB"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_fault_is_named_with_its_line(content, cause, file):
    with pytest.raises(jaxlife.UsageError, match=cause):
        jaxlife.read_pattern(file(content))


def test_a_game_starts_from_the_centred_pattern_under_its_rule(file, capsys):
    path = file(RLE.replace("B3/S23", "23/36"))
    policy = jaxlife.load_policy("life-random", pattern=path)
    board = np.array(policy.env.board(policy.env.reset(jax.random.key(0))[1]))
    assert (board[23:26, 23:26].tolist(), board.sum()) == (GLIDER, 5)
    assert policy.env.settings.rule == "B36/S23"
    assert jaxlife.load_policy("life-best", pattern=path, rule="B2/S").env.settings.rule == "B2/S"
    assert "remove density" in refusal(
        evaluate.main, ["life-best", "--pattern", path, "--density", 0.1], capsys
    )
    assert "'pattern'" in refusal(evaluate.main, ["snake-best", "--pattern", path], capsys)
    wide = ["life-best", "--pattern", file("#C\nx = 60, y = 1\n60o!")]
    assert "set size to 60" in refusal(evaluate.main, wide, capsys)


def test_what_a_file_says_of_its_rule_and_board_is_obeyed_or_refused(file):
    def game(text):
        return jaxlife.load_policy("life-random", pattern=file(text)).env.settings

    blocks = "#Life 1.05\n#R 23/36\n#P 0 0\n**\n**\n#P 8 0\n**\n**\n"
    assert jaxlife.read_pattern(file(blocks)).tolist() == [[1, 1, *[0] * 6, 1, 1]] * 2
    assert game(blocks).rule == game("#r 23/36\nx = 1, y = 1\no!").rule == "B36/S23"
    assert game("x = 1, y = 1, rule = Life:T30,30\no!").size == 30
    for rule in ("B3/S23:P30,30", "B3/S23:T30,40", "23/3/4", "B2/S34H", "LifeHistory"):
        with pytest.raises(jaxlife.UsageError, match="`rule`"):
            game(f"x = 1, y = 1, rule = {rule}\no!")


@pytest.mark.parametrize("spelling", ["HighLife", "high life", "23/36", "b36s23", "S23/B36"])
def test_a_rule_may_be_named_or_spelled_in_any_common_way(spelling):
    assert parse_rule(spelling) == ({3, 6}, {2, 3})


@pytest.mark.parametrize(
    "text",
    [
        ".o.\n..o\nooo\n",
        "!Name: glider\n.x.\n..x\nxxx",
        ".X\n..X\nXXX",
        " O\n  O\nOOO\n",
        "    .O.\n    ..O\n    OOO\n",
        "#Life 1.05\n#P 0 0\n *\n  *\n***\n",
    ],
)
def test_typed_glider_is_read_as_a_glider(text, tmp_path):
    (tmp_path / "glider.cells").write_text(text)
    expected = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
    assert jaxlife.read_pattern(tmp_path / "glider.cells").tolist() == expected


@pytest.mark.parametrize(
    "text",
    ["bob\nbbo\nooo", "x = 3, y = 3\n.o.\n..o\nooo!", " .O.\n..O\nOOO", "#.#\n...\n#.#", "\tO\nOO"],
)
def test_ambiguous_rows_are_refused_with_their_line(text, tmp_path):
    (tmp_path / "pattern.cells").write_text(text)
    with pytest.raises(jaxlife.UsageError, match="line 1 of"):
        jaxlife.read_pattern(tmp_path / "pattern.cells")
