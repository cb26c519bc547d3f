import numpy as np
import pytest

from rlsys.envs.cells import Cell
from rlsys.envs.montezuma.cells import DEED_NAMES
from rlsys.envs.montezuma.events import EVENT_NAMES
from rlsys.exploring.archive import BEST
from rlsys.exploring.route import Visit
from rlsys.exploring.world import ArchiveWorld, worded_route
from rlsys.planning.request import Request


def visits(*steps):
    """Each step is x, y, its events, and perhaps a deed, which changes the state."""
    made, state = [Visit(0, Cell(), 0, None)], 0
    for t, (x, y, events, *deed) in enumerate(steps, 1):
        state += len(deed)
        flags = np.array([name in events for name in EVENT_NAMES])
        made.append(Visit(t, Cell(x, y, 0, state, deed="".join(deed)), 0, flags))
    return made


@pytest.fixture(scope="module")
def domain():
    down, left, right = ["climb down"], ["move left", "toward the item"], ["move right"]
    way = [(0, -1, down), (0, -2, down), (1, -2, right), (2, -2, right), (1, -2, left)]
    way += [(0, -2, left), (0, -2, ["wait"]), (-1, -2, left), (-2, -2, [*left, "jump"])]
    way += [(-2, -2, ["take the item"], "get the key")]
    found = worded_route("get the key", visits(*way), EVENT_NAMES)
    return ArchiveWorld([found], [*DEED_NAMES, BEST], EVENT_NAMES).domain()


def test_a_route_is_worded_without_its_detours(planner, domain):
    answer = planner.plan(Request("fetch the key", domain))
    assert answer.steps == ("climb down", "move left", "jump", "get the key")
    assert not planner.plan(Request("get the key without jumping", domain)).steps


def test_a_deed_that_changes_no_cell_is_a_step_too():
    cells = [Cell(0), Cell(1), Cell(1, deed="get the orb"), Cell(2)]
    found = worded_route(
        BEST, [Visit(t, cell, 0, None) for t, cell in enumerate(cells)], EVENT_NAMES
    )
    assert (found.steps, found.times) == (("get the orb", BEST), (2, 3))


@pytest.mark.parametrize(
    ("task", "goal"), [("unlock a door", "open a door"), ("maximise the score", BEST)]
)
def test_the_model_tells_which_deed_is_meant_although_it_was_not_reached(
    planner, domain, task, goal
):
    answer = planner.plan(Request(task, domain))
    assert (answer.goal, answer.steps) == ((goal,), ())
    assert answer.reason.endswith("It has reached: get the key.")


def test_a_task_that_is_no_deed_is_declined(planner, domain):
    assert planner.plan(Request("prove Fermat's last theorem", domain)).goal == ()
