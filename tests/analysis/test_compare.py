import numpy as np
import pytest
from in_process import printed

from rlsys.analysis.compare import compare
from rlsys.commands.playing import evaluated
from rlsys.job.load import load_job
from rlsys.sampling.episodes import Episodes
from rlsys.sampling.evaluator import Evaluator, PlayRequest
from rlsys.sampling.players import Scripted


def test_intervals_cover_a_known_difference_95_percent_of_the_time(job_file):
    # Five pulls at random of arms that pay 1 and 3 are worth 10, and of arms that pay 0 and 3, 7.5.
    jobs = [
        load_job(job_file("toys:Constant-v0", {"rollout": {"shard_size": 20}}, arms=[low, 3]))
        for low in (1, 0)
    ]
    matches = [evaluated(job, Scripted("random", job.folder)) for job in jobs]
    worker = Evaluator(matches)
    results = [
        compare(worker.summarise(PlayRequest(0), shard), worker.summarise(PlayRequest(1), shard))
        for shard in matches[0].shards(0, 8000)
    ]
    covered = [low <= 2.5 <= high for low, high in (result["interval"] for result in results)]
    assert 0.92 <= np.mean(covered) <= 0.98
    # The variances are 5 and 11.25 apart, and 1.25 for the difference.
    assert [result["variance_ratio"] for result in results] == pytest.approx([13] * 400)


def test_compare_by_hand():
    a, b = (
        Episodes(np.arange(3), np.array(r), np.ones(3), {}) for r in ([1.0, 12, 26], [0.0, 10, 20])
    )
    result = compare(a, b)
    assert result["difference"] == 3
    assert result["interval"] == pytest.approx(
        (3 - 4.3027 * (7 / 3) ** 0.5, 3 + 4.3027 * (7 / 3) ** 0.5), rel=1e-4
    )
    assert result["largest_differences"][0] == {"scenario": 2, "a": 26, "b": 20}


def test_a_policy_differs_from_itself_by_exactly_nothing(job_file):
    result = printed("compare", "random", "random", "--job", job_file(), "--workers", 0)
    assert (result["difference"], result["interval"]) == (0, [0, 0])
    assert result["unpaired_interval"][1] > 0
