import pytest

from tests.ops.alignment import checks


@pytest.mark.parametrize("vocabulary", [2, 40])
def test_alignments(engine, vocabulary):
    for shape in [(1, 1), (1, 1, 1), (3, 5), (2, 3, 7), (2, 65), (1, 65, 64), (1, 2, 129)]:
        checks.check_alignments(engine, shape, 3, vocabulary)
    for width, ref_width in [(70, 63), (9, 64), (70, 65), (9, 128), (20, 129), (1025, 9)]:
        checks.check_alignments(engine, (2, 3, 2), width, vocabulary, ref_width)
    checks.check_alignments(engine, (1, 1, 66), 12, vocabulary, ref_width=140)
    checks.check_alignments(engine, (1, 2), 200, vocabulary)
