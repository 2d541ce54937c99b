"""What a column's name says about what it holds."""

import re

_IDS = "id uid uuid guid serial"
_ROWS = f"{_IDS} key idx index row rownum seq unnamed"
TIMES = "time timestamp datetime date ts epoch cycle"
ENTITIES = f"""
    {_IDS} sn subject subj patient participant person user customer speaker writer author driver athlete volunteer donor
    animal mouse individual household family firm company device sensor machine engine unit asset meter node station
    vehicle turbine bearing battery cell phone
"""
BATCHES = "batch plate lot site session"
_RECORDINGS = "specimen sample recording record trial run file filename path group"
_CATEGORIES = f"""
    {TIMES} type kind class category label target y species sex gender mode state status activity gesture model brand
    make manufacturer colour color level grade count age year month week day weekday hour minute
"""
# The `id` of `PHONEID`, but not that of `humid`, `liquid` or `grid`.
_ATTACHED_ID = re.compile(r"(?<=[a-z]{2})(?<![aou])(?<!ac|gr|br|um|al|ol|ap|ip|ov)id$")


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return [part for word in words for part in _ATTACHED_ID.sub(" id", word).split()]


def names_rows(name: str) -> bool:
    return any(word in _ROWS.split() for word in words_of(name))


def names_time(name: str) -> bool:
    return any(word in f"{TIMES} t step frame elapsed".split() for word in words_of(name))


def names_groups(name: str) -> bool:
    """Whether it is called the id of a subject, device, batch or recording: `unit_no` is, and `sensor_3` is not."""
    word = _last_word(name, "no", "nr", "num", "number", "name", "code")
    return word in f"{ENTITIES} {BATCHES} {_RECORDINGS}".split() and not name[-1].isdigit()


def names_category(name: str) -> bool:
    return _last_word(name, "id") in _CATEGORIES.split()


def _last_word(name: str, *suffixes: str) -> str:
    return next((word for word in reversed(words_of(name)) if word not in suffixes), "")
