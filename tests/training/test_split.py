"""The split of a cohort into training and validation cases."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from petlift import PetliftError
from petlift.datasets.case import Case
from petlift.datasets.splits import split_cases


@given(st.lists(st.tuples(st.sampled_from("abcdefgH"), st.sampled_from("uvwxyz")), max_size=6), st.integers(0, 99))
def test_split_cases_keeps_each_subject_and_source_in_one_subset(rows, seed):
    cases = [Case(subject=subject, source=source) for subject, source in [*rows, ("h", "u"), ("isolated", "unique")]]
    split = split_cases(cases, seed=seed)
    assert len(split.train) + len(split.validation) == len(cases)
    for get_key in (lambda case: case.subject.lower(), lambda case: case.source):
        assert not set(map(get_key, split.train)) & set(map(get_key, split.validation))


def test_split_cases_excludes_test_subjects_and_rejects_leakage():
    cases = [Case(subject=subject) for subject in "abc"] + [Case(subject="c", split="test")]
    split = split_cases(cases, seed=0)
    assert sorted(case.subject for case in [*split.train, *split.validation]) == ["a", "b"]
    with pytest.raises(PetliftError, match="one side"):
        split_cases([*cases, Case(subject="C", split="train")], seed=0)
    with pytest.raises(PetliftError, match="two subjects"):
        split_cases([Case(subject="a"), Case(subject="a")], seed=0)
