"""What an overlay must hold, with a resolver that stands for uv."""

from packaging.requirements import Requirement

from gradmark.backends.environments.packages import Package
from gradmark.errors import LoadError
from gradmark.installing.resolving import resolve


def package(version, *needs, is_editable=False):
    return Package(version, [Requirement(each) for each in needs], is_editable)


def answering(answers):
    """By the requirements; no others can be met."""

    def resolver(requirements, preferred, left_out):
        assert {"torch", "gradmark"} <= left_out
        assert left_out.isdisjoint(preferred)
        if " ".join(requirements) not in answers:
            raise LoadError("no solution")
        return answers[" ".join(requirements)]

    return resolver


def test_a_package_of_the_users_moves_with_what_it_needs():
    users = {"jax": package("2", "jaxlib==2"), "jaxlib": package("2"), "numpy": package("2")}
    alone = {"peer": "1", "jaxlib": "1", "numpy": "2"}
    found = resolve(["peer"], users, answering({"peer": alone, "peer jax": alone | {"jax": "1"}}))
    assert (found.versions, found.conflicts) == ({"peer": "1", "jaxlib": "1", "jax": "1"}, [])


def test_what_is_never_fetched_gives_its_requirements_instead():
    users = {
        "torch": package("2", "sympy<3"),
        "mine": package("0", "rich<3", is_editable=True),
        "sympy": package("1"),
        "rich": package("1"),
    }
    answers = {
        "peer": {"peer": "1", "sympy": "3", "rich": "3"},
        "peer rich<3": {"peer": "1", "sympy": "3", "rich": "2"},
        "peer rich<3 sympy<3": {"peer": "1", "sympy": "2", "rich": "2"},
    }
    assert resolve(["peer"], users, answering(answers)).versions == answers["peer rich<3 sympy<3"]


def test_a_conflict_without_a_remedy_is_told_and_one_that_the_user_had_is_not():
    users = {"private": package("1", "core>=2", "absent"), "core": package("2")}
    found = resolve(["peer"], users, answering({"peer": {"peer": "1", "core": "1"}}))
    assert found.versions == {"peer": "1", "core": "1"}
    assert [str(each) for each in found.conflicts] == ["private needs core>=2"]
