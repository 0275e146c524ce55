"""Evaluating with only the reachable attributes gives what the whole ad would."""

import classad2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmgr.model.ads import Ad, pack_all
from gridmgr.model.calls import Select
from gridmgr.model.host import PIN, SELECTED
from gridmgr.workers.expressions import attribute, evaluate, tidy
from gridmgr.workers.selection import select

LEAVES = ["A", "b", "MY.C", "TARGET.A", "'B'", "1", "2.5", "true", "undefined", '"c"', '"a\\"b"']
FORMS = ["{} + {}", "({}) =?= ({})", "ifThenElse({}, {}, C)", "eval(strcat({}, {}))", "({}) ?: ({})"]
FORMS += ["[A = {}; x = {}].x", "size({{{}, {}}})", 'MY["d"] + {} * {}']
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=4,
)


@settings(max_examples=300)
@given(EXPRESSIONS, st.dictionaries(st.sampled_from("ABC"), EXPRESSIONS))
def test_the_value_is_that_of_the_whole_ad(expression, attributes):
    attributes["D"] = "4"  # a cycle through a subscript overflows the ClassAd library's stack
    lines = "".join(f"{name} = {raw}\n" for name, raw in (attributes | {"Wanted": expression}).items())
    expected = classad2.parseOne(lines, classad2.ParserType.Old).eval("Wanted")
    found = attribute(Ad.of({"Wanted": expression}, Ad.of(attributes)), "wanted")
    assert found == (None if isinstance(expected, classad2.Value) else expected)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*LEAVES, *"()[]{}\"'\\;=,.?:\0é "]), max_size=8).map("".join))
def test_text_that_does_not_parse_spoils_no_other_attribute(junk):
    ad = Ad.of({"Junk": junk, "Good": "2"})
    assert evaluate("ifThenElse(isError(Junk), Good, Good)", ad) == 2
    assert "\n" not in tidy(junk)


def selected(expression, cluster, *procs):
    parent = Ad.of(cluster)
    return select(Select(expression, pack_all([Ad.of(proc, parent) for proc in procs])), None)


@pytest.mark.parametrize("claim", ['Site == "a"', "Indirect", 'eval("Site") == "a"'])
def test_a_job_that_differs_from_its_cluster_is_selected_by_its_own_attributes(claim):
    cluster = {"Site": '"a"', "Indirect": 'Site == "a"'}
    expression = f'ifThenElse({claim}, "{SELECTED}", "stock")'
    assert selected(expression, cluster, {}, {"SITE": '"b"'}, {"Site": "1 +"}, {}) == [
        True,
        False,
        False,
        True,
    ]


def test_the_selection_does_not_see_the_pin():
    expression = f'ifThenElse({PIN} =!= undefined, "{SELECTED}", "stock")'
    assert selected(expression, {}, {PIN: "true"}) == selected(expression, {PIN: "true"}, {}) == [False]
