"""The loading policy, played out without files or threads."""

from hypothesis import given, settings
from hypothesis import strategies as st

from svmserve.server.registry.policy import BARE, Situation, plan
from svmserve.server.registry.sources import Pointers

versions = st.integers(1, 8)
pointers = st.builds(
    Pointers,
    aliases=st.dictionaries(st.sampled_from(["stable", "old"]), versions),
    canary=st.none() | versions,
)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sets(versions), pointers), max_size=6), st.sets(versions), st.integers(1, 3))
def test_any_history_leaves_no_gap_in_service_and_ends_with_what_was_asked(history, damaged, keep):
    loaded, failed, answering = set(), set(), {}
    for present, pointed in history:
        while True:
            now = Situation(
                present=present, pointers=pointed, loaded=loaded, failed=failed, answering=answering
            )
            decided = plan(now, keep)
            assert BARE in decided.answering or BARE not in answering
            assert set(decided.answering.values()) <= decided.keep
            loaded, answering = set(decided.keep), decided.answering
            if not decided.load:
                break
            (failed if decided.load[0] in damaged else loaded).add(decided.load[0])

        good = sorted(present - damaged)
        assert {*good[-keep:], *set(pointed.versions).intersection(good)} <= loaded
        assert len(loaded) <= keep + len(pointed.versions) + 1
        if (meant := pointed.aliases.get("stable", max(good, default=None))) in good:
            assert answering[BARE] == meant
