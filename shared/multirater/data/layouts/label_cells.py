"""Telling labels from the other things in a table's cells: marks for "no label", and columns that are no raters.

Where names do not settle it, agreement does. Raters agree on a real class, and with a real rater, beyond chance.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...io.names import squeezed_name
from .pairing import words_of

Cell = tuple[str, str, str]  # image, rater, text

NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
NOT_AVAILABLE = {"na", "n/a", "n.a.", "#n/a", "nan", "<na>"}
GAP_WORDS = re.compile(
    r"none|<?null>?|nil|missing|skip(ped)?|blank|empty|unknown|abstain(ed)?|x|n\.?[dr]\.?|#[\w/]+[!?]"
    r"|(un|not?[ _-]?)(label(l?ed)?|rated|annotated|read|done|available|applicable|answer(ed)?)",
    re.IGNORECASE,
)
GAP_SIGNS = re.compile(r"[-\u2010-\u2015?._/*]+|\\N")  # the last is how databases export a null
GAP_NUMBER = re.compile(r"-1|-9+|-100|99+|255")
NO_RATER = re.compile(
    r"(?:row|image|case|study|series|record|sample|accession)?(?:id|uid|index|idx|no\.?|nr\.?|number|#)|row|case"
    r"|unnamed:\d+|(?:k|cv)?fold\d*|batch|age|sex|gender|site|cent(?:re|er)|date|time|timestamp|year|path|file(?:name)?"
    r"|notes?|comments?|remarks?|majority(?:vote)?|consensus|mean|median|count|total|agreement|n(?:um)?(?:raters|labels|votes)"
)
NO_RATER_WORD = re.compile(r"\b(?:id$|fold|split|confidence|certainty|majority|consensus|scanner|hospital|comments?)\b")
CHANCE = 0.05  # a kappa below this is no agreement
ENOUGH = 20  # labels beside another rater's, to judge a column by


def names_no_rater(name: str) -> bool:
    """Whether a column's name says that it holds an ID, a remark or a summary."""
    return bool(NO_RATER.fullmatch(squeezed_name(name)) or NO_RATER_WORD.search(" ".join(words_of(name))))


def _kappa(items: Sequence[Counter]) -> float:
    """Agreement beyond chance between two labels of an item; NaN if that cannot be told."""
    items = [counts for counts in items if counts.total() > 1]
    totals: Counter = Counter()
    for counts in items:
        totals.update(counts)
    if len(totals) < 2:
        return np.nan
    alike = sum(sum(n * (n - 1) for n in counts.values()) / (counts.total() - 1) for counts in items) / totals.total()
    chance = sum(n * n for n in totals.values()) / totals.total() ** 2
    return (alike - chance) / (1 - chance)


def _behaves_as_gap(mark: str, cells: Sequence[Cell]) -> bool:
    """Whether raters agree on a mark far less than on the classes. 0 is usually a class, so it takes more evidence."""
    items: dict[str, Counter] = defaultdict(Counter)
    for image, _, text in cells:
        items[image][text] += 1
    on_mark = _kappa([Counter({True: c[mark], False: c.total() - c[mark]}) for c in items.values()])
    on_others = _kappa([Counter({text: n for text, n in c.items() if text != mark}) for c in items.values()])
    if mark == "0":
        return sum(mark in counts for counts in items.values()) >= ENOUGH and on_mark < CHANCE and on_others > 0.4
    return bool(on_mark < np.fmax(on_others / 2, CHANCE))


def no_label_marks(cells: Sequence[Cell], is_wide: bool, path: Path, stated: Collection[str] | None) -> set[str]:
    """The texts that stand for no label. Unless the user ``stated`` them, one that may also be a class is refused."""
    texts = {text for *_, text in cells}
    is_scale = any(set(text) == {"+"} for text in texts)  # such as -, + and ++
    signs = set() if is_scale or stated == () else set(filter(GAP_SIGNS.fullmatch, texts))
    absent = {text for text in texts if text.lower() in NOT_AVAILABLE}
    words = set(filter(GAP_WORDS.fullmatch, texts))
    rest = texts - signs - absent - words - {""}
    is_numeric = bool(rest) and all(map(NUMBER.fullmatch, rest))
    gaps = {"", *signs, *(absent if is_numeric else ())}
    if stated is not None:
        return gaps | set(stated)
    is_full = is_wide and "" not in texts
    if is_numeric:
        numbers = set(filter(GAP_NUMBER.fullmatch, rest)) | (rest & {"0"} if is_full and len(rest) > 2 else set())
        others = [float(text) for text in rest - (numbers - {"0"})]
        outside = {n for n in numbers if len(others) > 1 and min(others) >= 0 and not 0 < float(n) < 2 * max(others)}
        suspects = words | outside
    else:
        suspects = words | absent if len(rest) > 1 and len(cells) >= ENOUGH else set()
    labels = [cell for cell in cells if cell[2] not in gaps]
    for mark in sorted(suspects | absent - gaps):
        if (mark in absent and is_full) or (mark in suspects and _behaves_as_gap(mark, labels)):
            raise InputError(
                f"{path} has {mark!r}, which may be a class or a mark for no label. "
                f'Pass --no_label "[\'{mark}\']" if it is a gap, or --no_label "[]" if it is a class.'
            )
    return gaps


def _is_counter(texts: Sequence[str]) -> bool:
    """Whether a column counts up, or repeats a short cycle, as row numbers, batches and folds do."""
    if len(set(texts)) < 2:
        return False
    if all(map(NUMBER.fullmatch, texts)) and (np.diff(np.array(texts, float)) >= 0).all():
        return True
    return any(texts[period:] == texts[:-period] for period in range(2, min(len(texts) // 3, 20) + 1))


def check_rater_columns(cells: Sequence[Cell], path: Path) -> None:
    """Refuse a column of a wide table that is more likely a counter, an age or a remark than a rater."""
    columns = defaultdict(list)
    items: dict[str, Counter] = defaultdict(Counter)
    users = defaultdict(set)
    for image, rater, text in cells:
        columns[rater].append((image, text))
        items[image][text] += 1
        users[text].add(rater)
    totals = Counter(text for *_, text in cells)
    any_shared = any(len(raters) > 1 for raters in users.values())
    if len(columns) < 2:
        return
    for rater, column in columns.items():
        texts = [text for _, text in column]
        foreign = [text for text in texts if len(users[text]) == 1]
        alike = [(items[i][text] - 1) / (items[i].total() - 1) for i, text in column if items[i].total() > 1]
        matches = sum(n * (totals[text] - n) for text, n in Counter(texts).items())
        chance = matches / len(texts) / (len(cells) - len(texts))
        at_chance = len(alike) >= ENOUGH and np.mean(alike) - chance < 0.15 * (1 - chance)
        is_apart = any_shared and (foreign == texts or 2 * len(set(foreign)) > len(texts) > 3)
        if is_apart or (at_chance and (len(foreign) > 0.1 * len(texts) or _is_counter(texts))):
            raise InputError(
                f"{path} has a column {rater} that does not look like a rater's labels, with values such as "
                f"{(foreign or texts)[0]!r}. Delete it, or list the raters with --rater_columns."
            )
