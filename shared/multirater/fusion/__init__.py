"""One label from several raters' masks or class labels, with no network."""

from .em import Fused, dawid_skene
from .masks import MultiLabelStaple, Staple, multi_label_staple, staple
from .pooled import pooled_fusion

__all__ = ["Fused", "MultiLabelStaple", "Staple", "dawid_skene", "multi_label_staple", "pooled_fusion", "staple"]
