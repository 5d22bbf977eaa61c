from agentloop.llm.memo import KEPT, once_each


def test_a_record_is_worded_once_and_never_taken_for_another():
    worded = []
    first_of = once_each(lambda record: worded.append(record[0]) or record[0])
    held = ["held"]
    assert (first_of(held), first_of(held), worded) == ("held", "held", ["held"])
    # Each list is dropped at once, so its address would be free for the next.
    assert all(first_of([number]) == number for number in range(3 * KEPT))
