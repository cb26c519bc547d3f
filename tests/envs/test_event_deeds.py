"""Which of a job's events are achievements."""

import gymnasium

from rlsys.envs.events import JobEvents


def test_failing_and_approaching_are_no_deeds_in_any_letter_case():
    names = ("Fail", "Toward the pole", "Away from the edge", "Tip over")
    env = JobEvents(gymnasium.make("CartPole-v1"), {name: {"action": 0} for name in names})
    assert env.event_deeds == ["Tip over"]
