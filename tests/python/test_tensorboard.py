"""TensorBoard's own reader reads the event files."""

import time

import numpy as np
import pytest

VALUES = np.random.default_rng(0).normal(size=1000)


@pytest.fixture(scope="module")
def folder(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    np.save(folder / "values.npy", [*VALUES, np.nan, np.inf])
    run_program("data_driver", "events", "runs/first", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def events(folder, missing):
    try:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    except ImportError as error:
        missing(f"{error}; ./run test sets it up")
    return EventAccumulator(str(folder / "runs/first"), {"histograms": 0}).Reload()


def points(events, tag):
    return [(event.step, event.value) for event in events.Scalars(tag)]


def test_the_monitors_scalars(events):
    # w starts as (3, -4), and each step halves it. A second writer repeats the last step.
    steps, norms = [1, 2, 3, 5_000_000_000], np.array([5, 2.5, 1.25, 1.25])
    expected = {
        "loss": norms**2,
        "weight_norm/w": norms,
        "grad_norm/w": 2 * norms,
        "update_ratio/w": [0.5] * 4,
        "grad_norm/unused": [0] * 4,
    }
    for tag, values in expected.items():
        assert points(events, tag) == list(zip(steps, values, strict=True))
    assert events.file_version == 2
    assert abs(events.Scalars("loss")[0].wall_time - time.time()) < 3600


def test_the_monitors_histograms(events):
    def ranges(tag):
        found = [(event.step, event.histogram_value) for event in events.Histograms(tag)]
        return [(step, each.min, each.max, sum(each.bucket)) for step, each in found]

    assert ranges("weight/w") == [(1, -2, 1.5, 2), (2, -1, 0.75, 2), (3, -0.5, 0.375, 2)]
    assert ranges("grad/w") == [(1, -8, 6, 2), (2, -4, 3, 2), (3, -2, 1.5, 2)]
    assert ranges("weight/unused") == [(step, 1, 1, 5) for step in (1, 2, 3)]
    assert {"grad/unused", "none"}.isdisjoint(events.Tags()["histograms"])


def test_values_of_ones_own(events):
    assert points(events, "größe/" + "x" * 200) == [(7, -0.5)]
    assert events.Histograms("integers")[0].histogram_value.bucket == [5, 5]
    histogram = events.Histograms("values")[0].histogram_value
    counts, edges = np.histogram(VALUES, 12)
    assert histogram.bucket == list(counts)
    assert [histogram.min, *histogram.bucket_limit] == pytest.approx(edges)
    sums = (histogram.num, histogram.sum, histogram.sum_squares)
    assert sums == pytest.approx((1000, VALUES.sum(), VALUES @ VALUES))


def test_a_folder_that_cannot_be_made_is_named(run_program, folder):
    result = run_program("data_driver", "events", "values.npy/runs", cwd=folder, check=False)
    assert result.returncode == 1
    assert 'cannot write "values.npy/runs/events.out.tfevents.' in result.stderr
