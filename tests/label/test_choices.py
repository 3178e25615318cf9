import pytest

from multirater.errors import InputError
from multirater.label.choices import chosen, wanted_rater

RATERS = ["Ann Lee", "$bo"]


@pytest.mark.parametrize(
    ("request_", "rater"),
    [
        ({"client_id": "Ann Lee"}, None),
        ({"map": ["consensus", "rater_Ann Lee"], "rater": ""}, None),
        ({"map": "my_style", "client_id": "ann  lee"}, "Ann Lee"),
        ({"map": "rater_ANN LEE", "client_id": "$bo"}, "Ann Lee"),
        ({"map": r"rater_\x24bo"}, "$bo"),
        ({"rater": "$bo"}, "$bo"),
    ],
)
def test_a_raters_style_is_given_only_when_it_is_asked_for(request_, rater):
    assert wanted_rater(request_, RATERS) == rater


@pytest.mark.parametrize("request_", [{"rater": "cy"}, {"map": "rater_cy"}, {"map": "my_style", "client_id": "cy"}])
def test_an_unknown_rater_is_told_the_known_ones(request_):
    with pytest.raises(InputError, match=r"no rater called 'cy'.* rater_Ann Lee, rater_\$bo\.$"):
        wanted_rater(request_, RATERS)
    with pytest.raises(InputError, match="no named raters"):
        wanted_rater(request_, ())


def test_a_rater_beside_another_map_is_refused():
    with pytest.raises(InputError, match="Give only one"):
        wanted_rater({"rater": "$bo", "map": "epistemic"}, RATERS)


def test_the_number_zero_is_a_choice():
    assert chosen({"version": 0}, "version", ["new", "0"]) == "0"
    with pytest.raises(InputError, match="no version called '1'. Choose one of new, 0"):
        chosen({"version": 1}, "version", ["new", "0"])
