from kpssh.provider.provisioning.batching import Batcher


def batch(first, last=None):
    return Batcher(idle=3, longest=10, first=first, last=last or first)


def test_a_batch_closes_after_a_quiet_moment_or_at_its_limit():
    assert [batch(0, last).closes for last in (0, 5, 9)] == [3, 8, 10]


def test_a_slow_plan_starts_early_but_never_right_after_a_pod():
    assert [batch(0).planning_starts(takes) for takes in (0, 1, 60)] == [3, 2, 1]


def test_only_pods_that_come_in_time_undo_an_early_plan():
    assert batch(0).grown_by(batch(2, 4)) == batch(0, 4)
    assert batch(0).grown_by(batch(3)) is batch(0).grown_by(None) is None


def test_a_steady_stream_of_pods_is_answered_at_the_limit():
    assert batch(0, 8).grown_by(batch(9)) is None


def test_a_pod_that_comes_alone_to_a_quiet_cluster_waits_less():
    alone = Batcher(idle=5, longest=20, first=10, last=10, is_alone=True)
    assert alone.given((4, 9)).closes == 11
    # Another pod was created just before it, or has been since, and may be pending in a moment.
    assert alone.given((6, 9)).closes == alone.given((1, 10.5)).closes == 15
    assert alone.with_pod(10.5).given((4, 9)).closes == 15.5
    # A pod that comes while the plan is being made still belongs to the batch.
    assert alone.grown_by(Batcher(5, 20, 12, 12, is_alone=True)).closes == 17
