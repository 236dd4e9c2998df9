import pickle

from numpy.testing import assert_equal

from fuel_stream.testing import assert_resumable


def assert_pickles_and_resumes(build):
    """Check a pickle taken after the first item, and checkpoints everywhere."""
    stream = build()
    iterator = stream.get_epoch_iterator()
    next(iterator)
    copy = pickle.loads(pickle.dumps(iterator))
    rest = [[list(value) for value in item] for item in iterator]
    assert rest
    assert_equal([[list(value) for value in item] for item in copy], rest)
    assert_resumable(build)
