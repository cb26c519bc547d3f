import numpy as np
import pytest

from rlsys.bench.language import compare_arms, read_instructions
from rlsys.core.errors import InputError
from rlsys.language.clips import DescribedClip, read_clips
from rlsys.language.frequency import Pairs

NAMES = ("NOOP", "LEFT", "RIGHT")
ACTIONS = "a/1.mp4  0 1 1\nb/2.mp4  2 2\n"
SENTENCES = "a/1.mp4\twait, then go left\nb/2.mp4\tgo right\n"


@pytest.fixture
def read(tmp_path):
    def read(actions=ACTIONS, sentences=SENTENCES, encoding="utf-8"):
        (tmp_path / "actions").write_text(actions, encoding)
        (tmp_path / "sentences").write_text(sentences, encoding)
        clips, unmatched = read_clips(tmp_path / "actions", tmp_path / "sentences", NAMES)
        return [(clip.actions.tolist(), clip.sentence) for clip in clips], unmatched

    return read


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"encoding": "utf-16"},
        {"actions": "My clips\n\nid,actions\nA/1.MP4,0,1,1,,\r\n,,\r\nb/2.mp4;2.0;2\r\n"},
        {"actions": "a/1.mp4\tnoop left LEFT\nb/2.mp4\t[2, 2]"},
        {"sentences": 'id,text\n"a/1.mp4","wait, then go left"\n\nb/2.mp4;Go  right\n'},
        {"sentences": "a/1.mp4 wait, then go left\n b/2.mp4 \t go right\t\t\n"},
    ],
)
def test_files_read_the_same_however_they_were_saved(read, saved):
    assert read(**saved)[0] == [([0, 1, 1], "wait, then go left"), ([2, 2], "go right")]


def test_descriptions_without_a_clip_are_reported_by_line(read, caplog):
    assert read(sentences=SENTENCES + "\nc\tgo\nd\tstop\n")[1] == [4, 5]
    assert "line 4, 5" in caplog.text


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"actions": "a/1.mp4 0 7\n" + ACTIONS}, "line 1: Action 7 does not exist"),
        ({"actions": ACTIONS + "c 1 lefft"}, "line 3: 'lefft' is not an action. Did you mean"),
        ({"actions": ACTIONS + "c"}, "line 3: The clip has no actions"),
        ({"actions": ACTIONS + "b/2.mp4 1"}, "line 3: .* comes twice"),
        ({"actions": ""}, "holds no clip"),
        ({"sentences": "x\tgo\n"}, r"name no clip .*\(line 1\)"),
        ({"sentences": SENTENCES + "a/1.mp4\t"}, "line 3: The description is empty"),
        ({"sentences": "a/1.mp4\tgo\tchecked"}, "line 1: There is a further column"),
        ({"sentences": 'a/1.mp4\t"go\nleft'}, "line 1 has an unclosed quote"),
        ({"sentences": "a/1.mp4\tgo\nb/2.mp4\tgo"}, "fewer than two"),
    ],
)
def test_bad_files_name_the_line_and_the_cause(read, saved, cause):
    with pytest.raises(InputError, match=cause):
        read(**saved)


def test_pairs_are_half_related_with_both_kinds_of_negative():
    clips = [DescribedClip(str(n), np.full(9, n), f"press {n}") for n in range(3)]
    frequencies, rows, related = Pairs(clips, 3).draw(np.arange(3), 200, np.random.default_rng(0))
    np.testing.assert_allclose(frequencies.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(frequencies[np.arange(400), rows] == 1, related)
    assert 0.2 < (frequencies[~related].max(axis=1) == 1).mean() < 0.5


def test_a_segment_has_at_least_five_moves():
    clip = DescribedClip("a", np.array([0] * 9 + [1, 2, 3, 4, 5, 6] + [0] * 9), "count")
    frequencies, _, related = Pairs([clip], 7, [0]).draw(np.arange(1), 99, np.random.default_rng(0))
    assert {*np.count_nonzero(frequencies[related, 1:], axis=1)} == {5, 6}


def test_an_instruction_table_may_have_a_title_and_several_rows_a_task(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text('Our table\nTask;Instruction\n4;go down\n;\nTask 2;"left; down"\n4.0;descend\n')
    assert read_instructions(path) == {2: ["left; down"], 4: ["go down", "descend"]}
    path.write_text("4\tgo down\n16\tfly\n")
    with pytest.raises(InputError, match="line 2: '16' is not a task"):
        read_instructions(path)


@pytest.mark.parametrize(
    "text",
    [
        'task,instruction,status\n1,go left,checked\n2,"left, then down",\n',
        "status,Task No.,Instruction\nok,1,go left\n,2,left, then down\n",
        'task, instruction, status\n1, go left, checked\n2, "left, then down", new\n',
        "instruction;task\ngo left;1\nleft, then down;2\n",
        "go left\t1\nleft, then down\t2\n",
        '1E+00,go left\n2.00E+00,"left,\nthen down"\n',
        "# Mine\n1, go left\n2, left, then down\n",
        "Task 1: go left\nTask 2: left, then down\n",
        "| task | instruction |\n|---|---|\n| 1 | go left |\n| 2 | left, then down |\n",
    ],
)
def test_an_instruction_is_its_own_cell_alone(tmp_path, text):
    (tmp_path / "table").write_text(text)
    assert read_instructions(tmp_path / "table") == {1: ["go left"], 2: ["left, then down"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#N/A,go left\n2,go down", "line 1: A cell holds #N/A"),
        ("task,instruction\n1,#REF!", "line 2: A cell holds #REF!"),
        ("task,instruction\n,go left\n2,go down", "line 2: The task's cell is empty"),
        ("1\tgo down\n\tgo left", "line 2: The task's cell is empty"),
        ("task,instruction\nl,go left\n2,go down", "line 2: 'l' is not a task"),
        ("1,go left,checked", "line 1: There is a further column, with 'checked'"),
        ("task,instruction,status\n1,go left, then down", "line 2: .* in quotes"),
    ],
)
def test_a_bad_row_of_instructions_is_named_with_its_cell(tmp_path, text, cause):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_instructions(tmp_path / "table")


def test_arms_are_compared_by_the_sum_of_their_task_means():
    counts = {"none": {1: [19, 21], 2: [0, 0]}, "ordered": {1: [40, 40], 2: [60, 60]}}
    rows = [
        {"arm": arm, "task": task, "seed": seed, "successes": count}
        for arm, tasks in counts.items()
        for task, runs in tasks.items()
        for seed, count in enumerate(runs)
    ]
    ordered = compare_arms(rows)["ordered"]
    assert (ordered["total"], ordered["ratio"], ordered["learned"]) == (100, 5, 1)
    assert ordered["ratio_interval"] == pytest.approx([100 / 32.706, 100 / 7.294], rel=1e-4)


def test_learn_is_compared_with_ppo_and_harm_is_judged_where_that_learns():
    counts = {"none": (1, 1), "ppo": (200, 10), "learn": (105, 0)}
    rows = [
        {"arm": arm, "task": task, "successes": count}
        for arm, tasks in counts.items()
        for task, count in enumerate(tasks)
    ]
    learn = compare_arms(rows)["learn"]
    assert (learn["ratio"], learn["worst_ratio"], learn["runs_learned"]) == (0.5, 0.525, 0.5)
