import json

import pytest

from rlsys.core.errors import InputError
from rlsys.planning.domain import Example
from rlsys.planning.domains import load_domain
from rlsys.planning.household import HouseholdWorld
from rlsys.planning.learning.world import LearnedWorld
from rlsys.planning.lists import read_actions, read_examples


@pytest.fixture
def saved(tmp_path):
    def save(text, name="list.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        '["boil water", "add tea"]',
        "boil water\nadd tea",
        '// Exported\n```json\n["boil water", "add tea"]\n```\n',
        "\r\n  boil water \r\n\r\nadd tea\r\n",
        "Actions\n- boil water\n- add tea\n",
        "# Mine\nWhat the robot can do:\n1. boil water\n2) add tea\n",
        'action;;\n"boil water";;\n;;\nadd tea;;\n',
        "id,action,room\n1,boil water,kitchen\n2,add tea,\n",
        "1\tboil water\n2\tadd tea\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_action_lists_read_the_same_however_they_are_saved(saved, text, encoding):
    assert read_actions(saved(text, encoding=encoding)) == ["boil water", "add tea"]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(["Task: make tea\nStep 1: boil water\nStep 2: add tea"]),
        json.dumps([{"Task": "make tea", "steps": ["boil water", "add tea"]}]),
        "Task: make tea\nboil water\nadd tea",
        "# Examples\n## Task: make tea\n**Step 1:** boil water\n**Step 2:** add tea",
        "My examples\n\nTASK : make tea\r\n\r\n  STEP 1. boil water\r\n  step 2 - add tea\r\n",
        "Task;make tea\nStep 1;boil water\nStep 2;add tea\n;\n",
        "Task 1: make tea\nSteps:\n* boil water\n* add tea\n---\n",
        json.dumps([{"task": "make\ntea", "steps": ["boil\nwater", "add tea"]}]),
        json.dumps(["Task: make\ntea\nStep 1: boil water\nStep 2: add tea"]),
        "task,step\nmake tea,boil water\n,add tea\n",
    ],
)
def test_example_lists_read_the_same_however_they_are_saved(saved, text):
    assert read_examples(saved(text)) == [Example("make tea", ("boil water", "add tea"))]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_actions, "", "is empty"),
        (read_actions, "[]", "is empty"),
        (read_actions, '["a", 3]', "strings only"),
        (read_actions, '["a", "b"', "not valid JSON"),
        (read_actions, '{"actions": []}', "must be a list"),
        (read_actions, "Task: make tea\nboil water", "swapped"),
        (read_actions, "verb,room\nboil water,kitchen", "line 1: There is a further column"),
        (read_actions, "x" * 400, "over the limit"),
        (read_examples, "boil water\nadd tea", "has no examples"),
        (read_examples, "Step 1: boil water\nTask: x\ny", "before any task"),
        (read_examples, "Task: make tea\nTask: rest\nsit", "'make tea'.* has no steps"),
        (read_examples, '[{"task": "x"}]', "Entry 1"),
        (read_examples, '["Task: x\\nStep 1: y", "z"]', "Entry 2"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(saved, read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(text))


def test_no_step_is_taken_for_a_heading_or_loses_its_number(saved):
    steps = ["climb steps", "take action", "action", "say:", "1.5 turns left", "-5 degrees"]
    steps += ["step-over", "lights, camera, action", "move(1,2)", '"hello" to all']
    assert read_actions(saved("\n".join(steps))) == read_actions(saved(json.dumps(steps))) == steps
    numbered = "\n".join(["Task: x", *(f"Step 1: {step}" for step in steps)])
    for text in (
        "\n".join(["Task: x", *steps]),
        numbered,
        json.dumps([numbered]),
        json.dumps([{"task": "x", "steps": steps}]),
    ):
        assert read_examples(saved(text)) == [Example("x", tuple(steps))]


def test_examples_must_use_the_listed_actions(saved):
    actions = saved("boil water\nadd tea", "actions.txt")
    with pytest.raises(InputError, match="'fly away'"):
        load_domain("none", actions, saved("Task: leave\nfly away"))


def test_the_simulator_serves_only_lists_that_follow_its_rules(saved):
    actions = saved("walk to tv_stand\ngrab tv_stand\nread tv_stand", "actions.txt")
    obeying = load_domain("household", actions, saved("Task: x\nWalk to TV stand\nGrab TV stand"))
    assert isinstance(obeying.world, HouseholdWorld)
    assert obeying.spelling[obeying.examples[0].steps[0]] == "walk to tv_stand"
    disobeying = load_domain("household", actions, saved("Task: x\nread tv stand"))
    assert type(disobeying.world) is LearnedWorld
