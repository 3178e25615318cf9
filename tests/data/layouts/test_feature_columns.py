import pytest

from multirater.data.layouts.registry import find_labels
from multirater.data.settings import DataSettings
from multirater.errors import InputError


def read(folder, text, **settings):
    (folder / "labels.csv").write_text(text)
    return find_labels(folder / "labels.csv", DataSettings.from_values(settings))


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("id,annotator,f1,f2,class\nx.mp3,a,0.25,3,cat\nx.mp3,b,0.25,3,dog\ny.mp3,a,-1e-3,4,cat", {}),
        ("item;rater;label;age;bmi;seconds;row\nx;a;cat;0,25;3;9;1\nx;b;dog;0,25;3;7;2\ny;a;cat;-0,001;4;9;3", {}),
        ("image,feature_0,feature_1,a,b\nx,0.25,3,cat,dog\ny,-0.001,4,cat,", {}),
        ("image,size,age,a,b\nx,0.25,3,cat,dog\ny,-0.001,4,cat,", {"rater_columns": "a,b"}),
        ("image,a,age,size,b\nx,cat,3,0.25,dog\ny,cat,4,-0.001,", {"feature_columns": "size,age"}),
    ],
)
def test_features_are_read_beside_the_labels(tmp_path, text, settings):
    labels = read(tmp_path, text, **settings)
    assert [case.array.tolist() for case in labels.cases] == [[0.25, 3], pytest.approx([-0.001, 4])]
    assert (labels.raters, labels.classes, len(labels.votes.item)) == (["a", "b"], ["cat", "dog"], 3)


@pytest.mark.parametrize("text", ["image,rater,label,age\nx.png,a,1,70", "image,x1,x2\nx,1,1.5\ny,2,2"])
def test_remarks_on_images_and_raters_grades_are_no_features(tmp_path, text):
    assert read(tmp_path, text).cases[0].array is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "line 3, gives x another feature1"), ({"feature_columns": "f2"}, "no column of numbers called f2")],
)
def test_a_faulty_feature_is_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "item,rater,label,feature1\nx,a,1,0.1\nx,b,1,0.2", **settings)


def test_negative_features_in_accounting_formats_are_negative(tmp_path):
    labels = read(tmp_path, "item,rater,label,feature1,feature2\nx,a,1,(0.25),3.5-\ny,a,2,(1),2")
    assert [case.array.tolist() for case in labels.cases] == [[-0.25, -3.5], [-1, 2]]
