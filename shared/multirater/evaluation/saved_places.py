"""Finding each case's file or folder among saved predictions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..data.cases import Case
from ..data.splits import split_named
from ..errors import InputError
from ..io.formats import image_stem
from ..system.files import case_folder

AFFIX_PROBES = 10  # cases whose files suggest a prefix and a suffix


def _names(case: Case) -> list[str]:
    """A case's name with and without its split's folder, then its last part alone."""
    first, _, rest = case.name.partition("/")
    without_split = rest if rest and split_named(first) else case.name
    return list(dict.fromkeys([case.name, without_split, case.name.split("/")[-1]]))


def _affixes(places: Iterable[Path], entries: Iterable[Path]) -> list[tuple[str, str]]:
    """What stands before and after these places' names in the entries beside them, set off by a separator."""
    affixes = set()
    for place in places:
        pattern = re.compile(rf"(|[^.].*[-_. ]){re.escape(place.name)}(|[-_. ].+)")
        matches = (pattern.fullmatch(entry.name) for entry in entries if place.name in entry.name)
        affixes |= {(match[1], match[2]) for match in matches if match}
    return sorted(affixes)


def _single(paths: Mapping[str, Sequence[Path]]) -> dict[str, Path]:
    for case, (first, *others) in paths.items():
        if others:
            raise InputError(
                f"Both {first} and {others[0]} are predictions of case {case}. "
                "Keep one or, if each is of one structure, save them as <case>/<structure>."
            )
    return {case: first for case, (first,) in paths.items()}


def find_saved(folder: Path, cases: Sequence[Case], others: Iterable[Case] = ()) -> dict[str, Path]:
    """By case, its file or folder. A shortened name counts only if it fits one case alone.

    The names may all have one prefix and one suffix, as ``<case>_pred`` has, unless that gives them the names of
    ``others`` of the data set's cases.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds a prediction for each case.")
    entries: dict[Path, list[Path]] = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.is_dir():
            entries[path].append(path)
        elif (stem := image_stem(path.name)) not in ("", path.name):
            entries[path.with_name(stem)].append(path)
    users = Counter(name for case in cases for name in _names(case))
    options = {
        case.name: [case_folder(folder, name) for name in _names(case) if name == case.name or users[name] == 1]
        for case in cases
    }

    def paths_at(places: Iterable[Path]) -> list[Path]:
        for place in places:
            if paths := [place] if place.is_dir() else entries.get(place):
                return paths
        return []

    exact = {case: paths for case, places in options.items() if (paths := paths_at(places))}
    if len(exact) == len(options):
        return _single(exact)
    taken = {case_folder(folder, name) for case in (*cases, *others) for name in _names(case)}

    def with_affixes(prefix: str, suffix: str) -> dict[str, list[Path]]:
        renamed = {case: [p.with_name(prefix + p.name + suffix) for p in places] for case, places in options.items()}
        return {case: paths for case in renamed if (paths := paths_at(p for p in renamed[case] if p not in taken))}

    probes = [place for places in list(options.values())[:AFFIX_PROBES] for place in places]
    matches = [with_affixes(*affixes) for affixes in _affixes(probes, entries.keys() - taken)]
    if complete := [match for match in matches if len(match) == len(options)]:
        return _single({case: [path for match in complete for path in match[case]] for case in options})
    return _single(max([exact, *matches], key=len))
