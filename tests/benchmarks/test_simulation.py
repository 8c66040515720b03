"""A seeded few of the generated problems whose truth is drawn from the stated prior."""

from benchmarks import simulation


def test_intervals_hold_the_truth_as_often_as_they_say():
    """The bounds are three standard errors of 18 problems."""
    trials = [simulation.trial(seed) for seed in range(18)]
    assert all(item.method != "refused" for item in trials)
    for name in ("fields", "parameters"):
        half, most = simulation.shares(trials, name)
        assert 0.2 < half < 0.8
        assert most > 0.8
