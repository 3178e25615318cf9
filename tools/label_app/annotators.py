"""Keeping each annotator's label. MONAI Label keeps one final label per image, so the last to save would win."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from monailabel.datastore.local import LocalDatastore

from multirater.io.names import plain_name

PREFIX = "rater_"
UNNAMED = "unnamed"


def tag_of(annotator: object) -> str:
    """The tag, and so the folder, of an annotator's labels. Case and spacing do not make another person."""
    return PREFIX + quote(plain_name(str(annotator or "")) or UNNAMED, safe="")


class AnnotatorDatastore(LocalDatastore):
    """A final label is also saved under its annotator's tag. Any other tag but ``original`` names an annotator."""

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        tag, info = getattr(label_tag, "value", label_tag), label_info or {}
        if tag != "original":
            annotator = info.get("client_id") if tag == "final" else tag.removeprefix(PREFIX)
            if self.get_label_uri(image_id, "final") and not any(self.raters(image_id, legacy=False)):
                earlier = dict(self.get_label_info(image_id, "final"))
                super().save_label(image_id, self.get_label_uri(image_id, "final"), tag_of(None), earlier)
            super().save_label(image_id, label_filename, tag_of(annotator), dict(info))
        return str(super().save_label(image_id, label_filename, "original" if tag == "original" else "final", info))

    def raters(self, image_id: str, legacy: bool = True) -> Iterator[tuple[str, Path]]:
        """Each annotator of an image, with their label. A final label from before this app is the unnamed one's."""
        tags = self.get_labels_by_image_id(image_id)
        own = [tag for tag in tags if tag.startswith(PREFIX)] or ["final"] * (legacy and "final" in tags)
        for tag in own:
            yield (
                unquote(tag.removeprefix(PREFIX)) if tag != "final" else UNNAMED,
                Path(self.get_label_uri(image_id, tag)),
            )
