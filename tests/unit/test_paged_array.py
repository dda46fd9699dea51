"""A curve in a file is the same as one in memory."""

from array import array

from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_mltrain.records.paged_array import PAGE, PagedArray

COUNTS = st.sampled_from([0, 1, 2, PAGE - 1, PAGE, PAGE + 1])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(changes=st.lists(st.tuples(COUNTS, COUNTS), max_size=4))
def test_it_equals_an_array_whatever_is_appended_and_deleted(tmp_path_factory, changes):
    plain = array("q", [7, 8])
    paged = PagedArray(plain[:], tmp_path_factory.getbasetemp())
    for turn, (added, kept) in enumerate(changes):
        for each in (plain, paged):
            for number in range(added + 2):
                each.append(number + turn)
            del each[kept + 2 :]
            each.pop()
        assert (len(paged), paged[-1], paged[0]) == (len(plain), plain[-1], plain[0])
        assert (paged[:], paged[1:PAGE]) == (plain, plain[1:PAGE])
