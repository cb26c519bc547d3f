from itertools import pairwise

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rlsys.core.errors import InputError
from rlsys.envs.cells import Cell, as_cell
from rlsys.envs.observations import Observations
from rlsys.exploring.algorithm import selection_probabilities
from rlsys.exploring.archive import (
    Archive,
    ArchiveEntry,
    ArchiveUpdate,
    Leg,
    Path,
    compressed,
    decompressed,
    improves,
    key_of,
    timing_of,
)
from rlsys.exploring.cells import CoarseView
from rlsys.exploring.route import Visit, without_loops

# A try: the row that it starts from, its actions, and the cell and the score at its end.
TRY = st.tuples(
    st.integers(0, 99),
    st.lists(st.integers(0, 9), min_size=1, max_size=12),
    st.integers(1, 4),
    st.integers(0, 2),
)


def begun():
    return Archive.begun(0, None, Cell(), [0], np.zeros(0, np.uint8))


@given(st.lists(st.lists(st.lists(TRY, max_size=4), min_size=1, max_size=3), max_size=6))
def test_an_archive_keeps_the_best_path_and_its_state_for_every_cell(iterations):
    archive, best = begun(), {key_of(Cell()): (0, [])}
    for shards in iterations:
        findings, known = [], dict(best)
        for tries in shards:
            legs, entries, records = [], {}, dict(known)
            for row, actions, x, score in tries:
                start = archive.entry(row % len(archive.keys)).path
                whole = [*archive.actions_of(start).tolist(), *actions]
                key = key_of(Cell(x)) + timing_of(len(whole))
                for table in (records, best):
                    old = table.get(key)
                    if not old or improves(score, len(whole), old[0], len(old[1])):
                        table[key] = score, whole
                if records[key][1] is whole:
                    path = Path(len(archive.tree) + len(legs), len(whole), float(score))
                    legs.append(Leg(start.leg, start.length, np.array(actions, np.uint8)))
                    entries[key] = ArchiveEntry(
                        Cell(x)[:5], path, compressed(whole, archive.first_save)
                    )
            findings.append(ArchiveUpdate(legs, entries, {}, {}))
        archive = Archive.from_bytes(archive.updated(findings).to_bytes())
        assert archive.keys.tolist() == sorted(best)
        for row, key in enumerate(sorted(best)):
            _, path, saved, _ = archive.entry(row)
            assert (path.score, archive.actions_of(path).tolist()) == best[key]
            assert decompressed(saved, archive.first_save) == (best[key][1] or [0])
        assert selection_probabilities(archive).sum() == pytest.approx(1)


def test_an_archive_of_a_later_format_is_refused():
    with pytest.raises(InputError, match="newer rlsys"):
        Archive.from_tree(begun().to_tree() | {"version": 3})


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=2, max_size=30))
def test_waypoints_follow_a_path_and_hold_no_firm_cell_twice(cells):
    visits = [Visit(t, Cell(x, steady=firm), 0, None) for t, (x, firm) in enumerate(cells)]
    kept = without_loops(visits)
    keys, moves = (
        [visit.key for visit in kept],
        {(a.key, b.key) for a, b in pairwise(visits)},
    )
    firm = [visit.key for visit in kept[:-1] if visit.cell.steady]
    assert (keys[0], keys[-1]) == (visits[0].key, visits[-1].key)
    assert set(pairwise(keys)) <= moves and len(firm) == len(set(firm))


def viewed(space, *observations, bins=None):
    view = CoarseView(space, bins)
    return [view(row) for row in Observations(space).stack(observations)]


def test_default_cells_are_coarse_in_numbers_and_pictures_and_exact_in_choices():
    box = spaces.Box(np.float32([0, 0, -np.inf]), np.float32([1, 10, np.inf]))
    a, b, c, d = viewed(
        box, *np.float32([[0, 10, 0], [0.1, 9, 0.1], [0.3, 9, 0], [0, 9, 50]]), bins=4
    )
    assert a == b == Cell(0, 3, 0, a.state) and c.x == 1 and d != a

    dark = np.zeros((40, 44, 3), np.uint8)
    speck, half = dark.copy(), dark.copy()
    speck[3, 3], half[:20] = 99, 255
    a, b, c = viewed(spaces.Box(0, 255, dark.shape, np.uint8), dark, speck, half)
    assert a == b != c

    mixed = spaces.Dict(turn=spaces.Discrete(500), say=spaces.Text(9))
    seen = [{"turn": turn, "say": say} for turn, say in ((1, "a"), (1, "b"), (2, "a"))]
    a, b, c = viewed(mixed, *seen)
    assert a == b != c


def test_an_environment_may_name_a_cell_in_any_plain_way():
    assert as_cell(("hall", np.int64(2))) == as_cell(["hall", 2]) != as_cell(("hall", 3))
    assert as_cell(Cell(np.int64(2), state=True)) == Cell(2, state=1)
    for wrong in (Cell(0.5), {"room": 1}, None):
        with pytest.raises(InputError, match=r"cell\(\) gave"):
            as_cell(wrong)
