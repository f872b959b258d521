import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from p2pnode.chain.contracts.cohorts import CohortRecord, Participant
from p2pnode.jobs.isolation import isolated, newly_isolated


def cohort(members, columns="xy", table="t"):
    return CohortRecord(tuple(Participant(member.encode(), table) for member in members), tuple(columns))


def exposes(new, *known, pending=()):
    """Pairs as text: 'AD' means that A can solve for D."""
    cohorts = [each if isinstance(each, CohortRecord) else cohort(each) for each in (new, *known)]
    pairs = newly_isolated(cohorts[0], cohorts[1:], [cohort(each) for each in pending])
    return {(curious + site).decode() for curious, site in pairs}


def test_a_pair_exposes_both_and_three_expose_no_one():
    assert exposes("AB") == {"AB", "BA"}
    assert exposes("ABC") == set()


def test_a_pair_after_three_exposes_the_third_too():
    assert exposes("AB", "ABC") == {"AB", "BA", "AC", "BC"}


def test_dropping_or_adding_one_site_exposes_it():
    assert exposes("ABC", "ABCD") == exposes("ABCD", "ABC") == {"AD", "BD", "CD"}
    assert exposes("ABC", "ABCDE") == set()


def test_three_overlapping_cohorts_let_one_member_solve_for_all():
    assert exposes("ABD", "ABC") == set()
    assert exposes("ACD", "ABC", "ABD") == {"AB", "AC", "AD"}


def test_only_cohorts_that_share_a_column_combine():
    assert exposes(cohort("ABC", "uv"), "ABCD") == set()
    assert exposes(cohort("ABC", "ux"), "ABCD") == {"AD", "BD", "CD"}


def test_what_was_exposed_before_is_not_new():
    assert exposes("ABC", "ABCD", "ABC") == exposes("ABCD", "ABCD", "ABC") == exposes("AB", "AB") == set()
    assert exposes(cohort("AB", "xyz"), "AB") == exposes(cohort("AB", table="other"), "AB") == {"AB", "BA"}


def test_renaming_the_tables_hides_nothing():
    assert exposes(cohort("ABC", table="renamed"), "ABCD") == {"AD", "BD", "CD"}


def test_a_cohort_that_has_not_run_adds_to_an_exposure_and_excuses_none():
    assert exposes("ABC", pending=["ABCD"]) == exposes("ABC", "ABCD", pending=["ABC"]) == {"AD", "BD", "CD"}
    assert exposes("AB", pending=["AB"]) == {"AB", "BA"}


@given(st.lists(st.frozensets(st.integers(0, 6), min_size=2), min_size=1, max_size=9))
def test_isolation_agrees_with_matrix_rank(groups):
    units = np.eye(7)
    seen = [units[0], *(units[list(group)].sum(axis=0) for group in groups if 0 in group)]
    rank = np.linalg.matrix_rank
    expected = {bytes([site]) for site in range(1, 7) if rank([*seen, units[site]]) == rank(seen)}
    assert isolated([frozenset(bytes([site]) for site in group) for group in groups], b"\0") == expected


def test_the_exposure_of_one_table_excuses_none_of_another():
    heart = [cohort("ABCD", "ax", "heart"), cohort("ABC", "ax", "heart")]
    assert (
        exposes(cohort("ABC", "ay", "lung"), *heart) == exposes(cohort("ABCD", "ay", "lung"), *heart) == set()
    )
    assert exposes(cohort("ABC", "a", "lung"), *heart, cohort("ABCD", "ay", "lung")) == {"AD", "BD", "CD"}


def asked_by(analyst, members):
    seats = (*cohort(members).seats, Participant(analyst.encode(), ""))
    return CohortRecord(seats, tuple("xy"))


def test_an_analyst_is_a_viewer_and_never_a_site():
    assert exposes(asked_by("Z", "AB")) == {"AB", "BA"}
    assert exposes(asked_by("Z", "A")) == {"ZA"}
    assert exposes(asked_by("Z", "ABC"), "ABC") == set()
    assert exposes(asked_by("Z", "ABC"), "ABCD") == {"AD", "BD", "CD"}
    assert exposes(asked_by("Z", "ABC"), asked_by("Z", "ABCD")) == {"AD", "BD", "CD", "ZD"}
    assert "ZD" in exposes(asked_by("Z", "ABC"), asked_by("Z", "ABCD"), "ABC")
