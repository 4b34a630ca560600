"""What systems' names say of them."""

import re
from collections import defaultdict
from collections.abc import Iterable

_SETTING = re.compile(
    r"(?<![a-z])(t|p|k|temp|temperature|top[pk]|minp|nucleus|typical|penalty|variety|noise|alpha|sigma|scale)[\W_]?$",
    re.IGNORECASE,
)


def sweeps(names: Iterable[str]) -> dict[str, list[tuple[str, str]]]:
    """Names that differ only in a last number, as (name, number) in rising order, by what they share.

    `top_k=5` and `temperature-0.7` are settings. `run1`, `seed=2` and `gpt-3.5` are not.
    """
    families = defaultdict(list)
    for name in names:
        if found := re.fullmatch(r"(.*?)(\d+(?:\.\d+)?)", name):
            families[found[1]].append((name, found[2]))
    return {
        stem: sorted(members, key=lambda member: float(member[1]))
        for stem, members in families.items()
        if len(members) > 1
        and "seed" not in stem.lower()[-5:]
        and (stem.endswith("=") or (_SETTING.search(stem) and any("." in number for _, number in members)))
    }
