"""Keeping each annotator's label. MONAI Label keeps one final label per image, so the last to save would win."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from monailabel.datastore.local import LocalDatastore

from ..data.layouts.label_studies import FINAL_TAG, RATER_TAG, UNNAMED_RATER
from ..io.names import plain_name
from .choices import bad_request
from .studies import CLASS, named_class


def tag_of(annotator: object) -> str:
    """The tag, and so the folder, of an annotator's labels. Case and spacing do not make another person."""
    return RATER_TAG + quote(plain_name(str(annotator or "")) or UNNAMED_RATER, safe="")


class AnnotatorDatastore(LocalDatastore):
    """A final label is also saved under its annotator's tag. Any other tag but ``original`` names an annotator.

    Args:
        classes: those that a label's parameters may name.
    """

    def __init__(self, studies: str, classes: Sequence[str], **arguments: Any) -> None:
        super().__init__(studies, **arguments)
        self.classes = classes

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        tag = getattr(label_tag, "value", label_tag)
        info = label_info or {}
        if tag == "original":
            return str(super().save_label(image_id, label_filename, tag, info))
        if self.classes and info.get(CLASS) is not None:
            with bad_request():
                named_class(info[CLASS], self.classes)
        saved = self.get_labels_by_image_id(image_id)
        if FINAL_TAG in saved and not any(name.startswith(RATER_TAG) for name in saved):  # from before this app
            earlier = dict(self.get_label_info(image_id, FINAL_TAG))
            super().save_label(image_id, self.get_label_uri(image_id, FINAL_TAG), tag_of(None), earlier)
        annotator = info.get("client_id") if tag == FINAL_TAG else tag.removeprefix(RATER_TAG)
        super().save_label(image_id, label_filename, tag_of(annotator), dict(info))
        return str(super().save_label(image_id, label_filename, FINAL_TAG, info))
