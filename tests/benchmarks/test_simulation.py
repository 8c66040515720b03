"""A seeded few of the generated problems whose truth is drawn from the stated prior."""

from benchmarks import simulation


def test_intervals_hold_the_truth_as_often_as_they_say():
    """The bounds are three standard errors of ten problems: one of each family, and a long run."""
    trials = [simulation.trial(seed) for seed in range(10)]
    assert all(item.method != "refused" for item in trials)
    for name in ("fields", "parameters"):
        half, most = simulation.shares(trials, name)
        assert 0.1 < half < 0.9
        assert most > 0.75
