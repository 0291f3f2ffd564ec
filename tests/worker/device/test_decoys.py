import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reference.arrays import CHUNK_ELEMENT_COUNT
from worker.device.decoys import LONG_RUN_WORDS, MAX_FREE_SHORT_RUNS, DecoyRun, find_runs, write_decoys
from worker.device.mapping import STATUS_BYTES
from worker.device.seal import RangeSet
from worker.judge.shared_memory import SharedMemory

PRIVATE_WORD_COUNT = 1 << 24


def create_words_with_runs(runs, size):
    words = np.zeros(size, np.uint32)
    for start, length, source in runs:
        write_decoys(words[start : start + length], source)
    return words


@given(
    st.lists(
        st.tuples(
            st.sampled_from([1, 2, CHUNK_ELEMENT_COUNT - 1, CHUNK_ELEMENT_COUNT]),
            st.sampled_from(
                [
                    LONG_RUN_WORDS,
                    CHUNK_ELEMENT_COUNT - 1,
                    CHUNK_ELEMENT_COUNT,
                    CHUNK_ELEMENT_COUNT + 1,
                    3 * CHUNK_ELEMENT_COUNT,
                ]
            ),
            st.integers(0, PRIVATE_WORD_COUNT // 2),
        ),
        max_size=5,
    )
)
def test_long_runs_are_found_at_any_offset(run_parameters):
    runs, end = [], -1
    for gap, length, source in run_parameters:
        runs.append(DecoyRun(end + gap, length, source))
        end += gap + length
    assert find_runs(create_words_with_runs(runs, max(end, 1)), PRIVATE_WORD_COUNT) == runs


def test_short_runs_are_ignored_above_the_limit():
    short_runs = [DecoyRun(100 * n, 86, 86 * n) for n in range(MAX_FREE_SHORT_RUNS + 1)]
    long_run = DecoyRun(5000, LONG_RUN_WORDS, 0)
    assert find_runs(create_words_with_runs([*short_runs[:-1], long_run], 9000), PRIVATE_WORD_COUNT) == [
        *short_runs[:-1],
        long_run,
    ]
    assert find_runs(create_words_with_runs([*short_runs, long_run], 9000), PRIVATE_WORD_COUNT) == [long_run]


def test_decoys_beyond_the_private_data_are_ignored():
    assert find_runs(create_words_with_runs([DecoyRun(0, 2000, 1)], 2000), 2000) == []


def test_real_data_contains_no_runs():
    for values in np.random.default_rng(0).uniform(0, 0.1, 1 << 20), np.arange(1 << 20):
        assert find_runs(values.astype(np.float32).view(np.uint32), 1 << 28) == []


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 10))))
def test_ranges_agree_with_a_set(additions):
    ranges, covered_offsets = RangeSet(), set()
    for start, length in additions:
        new_offsets = set(range(start, start + length))
        assert ranges.add(start, start + length) == covered_offsets.isdisjoint(new_offsets)
        covered_offsets |= new_offsets


def test_output_of_one_element_is_unsealed():
    memory = SharedMemory(0)
    memory.private_shared_memory[STATUS_BYTES:][:40].view(np.float32)[:] = np.arange(10)
    write_decoys((output := np.zeros(1, np.float32)).view(np.uint32), 7)
    assert memory.unseal_output(output, 40).tolist() == [7]
    assert np.isnan(memory.unseal_output(output, 28)).all()
    memory.close()
