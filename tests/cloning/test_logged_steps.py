import gzip
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from kinds.shaped import Shaped
from tiny_runs import tiny

import rlsys
from rlsys.cloning import algorithm as cloning
from rlsys.cloning import table_files
from rlsys.cloning.demonstrations import demonstrations

PAIR, LEVEL, THREE = spaces.Box(-9, 9, (2,)), spaces.Box(0, 50, (1,)), spaces.Discrete(3)
CLEAN = "obs_0,obs_1,action\n0.5,-1,10\n1.25,2,40.5\n"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, seen=PAIR, moves=LEVEL, ordered=False, warn=pytest.fail):
    """Return each episode's observations, less the last, its actions, and its masks if any."""
    if isinstance(content, dict):
        pq.write_table(pa.table(content), "logs")
    else:
        with open("logs", "wb") as file:  # noqa: PTH123
            file.write(content.encode() if isinstance(content, str) else content)
    return [
        [part.tolist() for part in (rows[:-1], *rest) if part is not None]
        for rows, *rest in demonstrations("logs", seen, moves, ordered, warn)
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        "# " + CLEAN,
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "State and action, as logged\n\n" + CLEAN + ",,\n",
        CLEAN + "3,3,\n",
        ",Obs[1],Obs[0],Action (%),next_obs[0],next_obs[1]\n0,-1,0.5,10,1,1\n1,2,1.25,40.5,1,1\n",
        "state.x;state.y;action_0;action_logp\n0,5;-1;10;\n1,25;2;40,5;NaN\n",
        'observation,actions\n"[0.5, -1]",[10]\n"[ 1.25\n 2. ]",[40.5]\n',
        "obs\taction\n[np.float32(0.5), -1]\t10\narray([1.25, 2.], dtype=float32)\t4.05e1\n",
        "s1,s2,a,state\n0.5,-1,10,idle\n1.25,2,40.5,busy\n",
        {"obs": [[0.5, -1], [1.25, 2]], "actions": [10, 40.5], "__index_level_0__": [4, 5]},
        {"obs": [{"x": 0.5, "y": -1}, {"x": 1.25, "y": 2}], "action": [[10], [40.5]]},
        {"obs": [[[0.5], [-1]], [[1.25], [2]], [[3], [3]]], "action": [[10], [40.5], None]},
        {"observation.state": ["[0.5, -1]", "[1.25, 2]"], "action": ["10", "40.5"]},
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    assert read(content) == [[[[0.5, -1], [1.25, 2]], [[10], [40.5]]]]


def test_numbered_columns_are_taken_in_the_order_of_their_numbers():
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(12)
        table = {f"obs_{i}": [i] for i in order} | {"action": [1]}
        assert read(table, spaces.Box(0, 12, (3, 4)), THREE)[0][0] == [
            np.arange(12).reshape(3, 4).tolist()
        ]


def test_parts_are_found_by_name_and_choices_by_number():
    seen = spaces.Dict(pos=PAIR, pos_goal=PAIR, gear=spaces.Discrete(2, start=1))
    moves = spaces.Dict(turn=THREE, level=LEVEL)
    text = "pos_goal_x,pos_goal_y,pos_x,pos_y,obs.gear,action/turn,level,mask\n3,4,1,2,2,1,7,0 1 1"
    wanted = [[[[1, 2, 3, 4, 0, 1]], [[1, 7]], [[False, True, True]]]]
    assert read(text, seen, moves, warn=str) == wanted


@pytest.mark.parametrize(
    "columns",
    [
        {"obs": [0, 1, 2, 3], "Episode": ["b", "b", "a", "a"]},
        {"obs": [0, 1, 2, 3], "done": [False, True, False, False]},
        {"obs": [0, 1, 2, 3], "step": [0, 1, 0, 1]},
        {"obs": [1, 2, 0, 3], "eps_id": [7, 8, 7, 8], "t": [1, 0, 0, 1]},
    ],
)
def test_episodes_are_told_apart_by_any_column_that_says_so(columns):
    found = read(columns | {"action": [0] * 4}, spaces.Box(0, 9, ()), THREE, ordered=True)
    assert [rows for rows, _ in found] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y,valve\n1,2,3\n", "columns x, y, valve.*obs_0 to obs_1"),
        ("obs_0,obs_1,obs_2,action\n1,2,3,4\n", r"Box\(2,\)"),
        ("obs_0,obs_1,state_0,state_1,action\n1,2,3,4,5\n", "Both obs_0 and state_0"),
        (CLEAN + "1,,3\n", "line 4: obs_1 is empty"),
        (CLEAN + "1,1,NaN\n1,1,1\n", "line 4: action is empty"),
        (CLEAN + "1,oops,3\n", "line 4: obs_1 holds 'oops'"),
        ("obs,action\n[1, 2],3\n", "line 2 has 3 cells.*in quotes"),
        ('obs_0,obs_1,action\n"1,234",1,1\n', "decimals or thousands"),
        ("obs_0;obs_1;action\n1.000;0,5;1\n", "different marks"),
        ("obs_0,obs_1,action\n", "no rows"),
        ("", "no rows"),
        (b"PK\x03\x04\0\0\0\x08\xff", "is a file, but no CSV or Parquet"),
        (b"PAR1 cut short", "Cannot read"),
        ({"obs": [b"\x80\x04"], "action": [1]}, r"obs \(no numbers\)"),
        ({"obs": [[1, 1], [2, 2]], "action": [-1, 1]}, r"in \[-1, 1\].* takes \[0, 50\]"),
        ({"obs": [[1, 1], [2, 2]], "action": [0, 100]}, r"in \[0, 100\].* takes \[0, 50\]"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(content, message):
    with pytest.raises(rlsys.InputError, match=message):
        read(content)


def test_choices_and_masks_must_be_possible(monkeypatch):
    for row, message in [
        ("3,1 1 1", "no action of"),
        ("0,0 1 1", "forbidden"),
        ("0,1 1", "3 flags"),
    ]:
        with pytest.raises(rlsys.InputError, match=message):
            read(f"obs,action,action_mask\n1 1,{row}\n", moves=THREE)
    monkeypatch.setattr(table_files, "MAX_TEXT_BYTES", 10)
    with pytest.raises(rlsys.InputError, match="over the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("actions", "doubted"), [([0, 1], True), ([20, 21], True), ([-0.5, 50.5], False)]
)
def test_actions_that_may_be_in_other_units_are_doubted(actions, doubted):
    said = []
    read({"obs": [[1, 1], [2, 2]], "action": actions}, warn=said.append)
    assert [f"in {actions}" in each and "[0, 50]" in each for each in said] == [True] * doubted


@pytest.mark.parametrize(
    "env", ["Taxi-v3", partial(Shaped, spaces.Dict(say=spaces.Text(3), bit=THREE, x=PAIR), PAIR)]
)
def test_a_datasets_rows_as_a_table_clone_to_the_same_bits(env, monkeypatch):
    monkeypatch.setattr(cloning, "_MOST_PASSES", 3)
    keys = tiny("ppo", **{"env.id": env, "steps": 1, "rollout.horizon": 6})
    rlsys.collect("random", "cartpole", keys, episodes=3, out="data", workers=0)
    pq.write_table(pq.read_table("data"), "logs.parquet")
    rlsys.unpack("data", out="folder")
    names = "data", "logs.parquet", "folder"
    assert len({rlsys.train("cartpole", keys, workers=0, init_from=n).digest for n in names}) == 1
    with pytest.raises(rlsys.InputError, match=r"no table at other\.csv"):
        rlsys.train("cartpole", keys, workers=0, init_from="other.csv")


def test_a_dataset_with_other_action_bounds_is_refused():
    narrow, wide = ({"env.id": partial(Shaped, PAIR, spaces.Box(0, top, (1,)))} for top in (1, 50))
    rlsys.collect("random", "cartpole", narrow, episodes=1, out="data", workers=0)
    with pytest.raises(rlsys.InputError, match=r"declares actions in \[0, 1\].* \[0, 50\]"):
        rlsys.train("cartpole", wide, workers=0, init_from="data")


def test_a_file_in_place_of_a_folder_is_not_called_missing():
    read(CLEAN)
    for command in (rlsys.evaluate, rlsys.load_policy, rlsys.read_episodes):
        with pytest.raises(rlsys.InputError, match="logs is a file"):
            command("logs")
