"""Warfarin dosing, from the International Warfarin Pharmacogenetics Consortium (IWPC)."""

import csv
import io
from typing import TYPE_CHECKING

import numpy as np

from bayesbandits.datasets.files import Entry, PathLike, Source
from bayesbandits.datasets.tables import codes, numbers, separator_of, squeeze

if TYPE_CHECKING:
    import pandas as pd

SOURCE = Source(
    "the IWPC warfarin data",
    "https://www.pharmgkb.org/downloads",
    tuple(
        f"*{stem}*.{kind}" for stem in ("warfarin", "iwpc", "ps206767") for kind in ("csv", "xls*")
    ),
)
DOSE = "Therapeutic Dose of Warfarin"
DECADES = (*(f"{age} - {age + 9}" for age in range(10, 90, 10)), "90+")

# Only the columns named below are read, so nothing recorded after treatment can get in.
# Feature: (column, lowest and highest credible value, stand-in for an unknown one).
MEASUREMENTS = {"height": ("Height (cm)", 50, 250, 170.0), "weight": ("Weight (kg)", 10, 400, 75.0)}
TYPICAL_DECADE = 6
CATEGORIES = {
    "gender": ("Gender", ("female", "male")),
    "race": ("Race", ("White", "Asian", "Black or African American")),
    "ethnicity": ("Ethnicity", ("Hispanic or Latino", "not Hispanic or Latino")),
    "vkorc1_-1639": ("VKORC1 -1639 consensus", ("A/A", "A/G", "G/G")),
    "vkorc1_497": ("VKORC1 497 consensus", ("G/G", "G/T", "T/T")),
    "vkorc1_1173": ("VKORC1 1173 consensus", ("C/C", "C/T", "T/T")),
    "vkorc1_1542": ("VKORC1 1542 consensus", ("C/C", "C/G", "G/G")),
    "vkorc1_3730": ("VKORC1 3730 consensus", ("A/A", "A/G", "G/G")),
    "vkorc1_2255": ("VKORC1 2255 consensus", ("C/C", "C/T", "T/T")),
    "vkorc1_-4451": ("VKORC1 -4451 consensus", ("A/A", "A/C", "C/C")),
    "cyp2c9": (
        "CYP2C9 consensus",
        (*(f"*1/*{allele}" for allele in (1, 2, 3, 5, 6, 11, 13, 14)), "*2/*2", "*2/*3", "*3/*3"),
    ),
}
FLAGS = {
    "diabetes": "Diabetes",
    "heart_failure": "Congestive Heart Failure and/or Cardiomyopathy",
    "valve_replacement": "Valve Replacement",
    "smoker": "Current Smoker",
    "aspirin": "Aspirin",
    "paracetamol": "Acetaminophen or Paracetamol (Tylenol)",
    "simvastatin": "Simvastatin (Zocor)",
    "atorvastatin": "Atorvastatin (Lipitor)",
    "fluvastatin": "Fluvastatin (Lescol)",
    "lovastatin": "Lovastatin (Mevacor)",
    "pravastatin": "Pravastatin (Pravachol)",
    "rosuvastatin": "Rosuvastatin (Crestor)",
    "amiodarone": "Amiodarone (Cordarone)",
    "carbamazepine": "Carbamazepine (Tegretol)",
    "phenytoin": "Phenytoin (Dilantin)",
    "rifampin": "Rifampin or Rifampicin",
    "sulfonamides": "Sulfonamide Antibiotics",
    "macrolides": "Macrolide Antibiotics",
    "azoles": "Anti-fungal Azoles",
    "supplements": "Herbal Medications, Vitamins, Supplements",
}
COLUMNS = (
    DOSE,
    "Age",
    *(column for column, *_ in MEASUREMENTS.values()),
    *(column for column, _ in CATEGORIES.values()),
    *FLAGS.values(),
)
UNKNOWN = ("", "na", "n/a", "nan", "unknown")


def warfarin(path: PathLike) -> tuple["pd.DataFrame", np.ndarray]:
    """Read the IWPC warfarin data (2009), for the patients whose therapeutic dose is known.

    Args:
        path: The spreadsheet or a CSV export of it, its folder, or a zip archive. pandas needs
            `xlrd` to read .xls files and `openpyxl` to read .xlsx.

    Returns:
        X, (n, 65): what is known before treatment. Age in decades, height and weight, each with
            a fixed stand-in and a flag where unknown; one-hot gender, race, ethnicity and
            genotypes (all 0 where unknown); flags for conditions and drugs (1 only if recorded).
        y, (n,): the weekly dose: 0 below 21 mg, 1 from 21 to 49 mg inclusive, 2 above 49 mg.

    Examples:
        >>> X, y = bb.datasets.warfarin("data/warfarin")  # doctest: +SKIP
    """
    entry = SOURCE.find(path)
    sheets = _sheets(entry)
    with SOURCE.reading(entry):
        table = _patients(sheets)
        dose = numbers(table[DOSE], 0, 1000)
        return _encode(table), (dose >= 21).astype(int) + (dose > 49)


def _sheets(entry: Entry) -> list[list[list[str]]]:
    """Every cell of the file as text, by sheet and row."""
    import pandas as pd

    if entry.name.lower().endswith((".xls", ".xlsx")):
        with SOURCE.reading(entry):
            book = pd.read_excel(io.BytesIO(entry.read_bytes()), None, header=None, dtype=str)
        return [sheet.fillna("").to_numpy().tolist() for sheet in book.values()]
    text = SOURCE.read(entry)
    with SOURCE.reading(entry):
        # The header is the one line whose separators are not outnumbered by those in free text.
        header = next((line for line in text.splitlines() if _key(DOSE) in _key(line)), "")
        return [list(csv.reader(io.StringIO(text, newline=""), delimiter=separator_of(header)[0]))]


def _patients(sheets: list[list[list[str]]]) -> "pd.DataFrame":
    """`COLUMNS` of the rows under the header that have a dose, indexed by row number."""
    import pandas as pd

    rows, start, header = _find_header(sheets)
    if wrong := [name for name in COLUMNS if header.count(_key(name)) != 1]:
        raise ValueError(f"its header should name each of {wrong} exactly once")
    picks = [header.index(_key(name)) for name in COLUMNS]
    records = {}
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if not "".join(row).strip():
            continue
        if len(row) <= max(picks) or "".join(row[len(header) :]).strip():
            raise ValueError(f"line {number} has {len(row)} field(s), the header {len(header)}")
        records[number] = [None if squeeze(row[j]) in UNKNOWN else row[j] for j in picks]
    table = pd.DataFrame(list(records.values()), list(records), list(COLUMNS)).dropna(subset=DOSE)
    if table.empty:
        raise ValueError("it has no patient with a dose")
    return table


def _find_header(sheets: list[list[list[str]]]) -> tuple[list[list[str]], int, list[str]]:
    """The sheet of patients, the position of its header and the keys of the names in it."""
    for rows in sheets:
        for position, row in enumerate(rows):
            names = [_key(cell).removesuffix("omb") for cell in row]
            if _key(DOSE) in names and "age" in names:
                return rows, position, names
    raise ValueError(f"no line is a header with the columns 'Age' and {DOSE!r}")


def _key(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def _encode(table: "pd.DataFrame") -> "pd.DataFrame":
    """Each patient's features, which depend on no other row."""
    import pandas as pd

    decade = codes(table["Age"], DECADES, optional=True) + 1
    features = {"age": np.where(decade > 0, decade, TYPICAL_DECADE), "age_unknown": decade == 0}
    for name, (column, low, high, stand_in) in MEASUREMENTS.items():
        values = numbers(table[column], low, high, optional=True)
        features |= {name: np.nan_to_num(values, nan=stand_in), f"{name}_unknown": np.isnan(values)}
    for name, (column, levels) in CATEGORIES.items():
        code = codes(table[column], levels, optional=True)
        features |= {f"{name}={level}": code == j for j, level in enumerate(levels)}
    for name, column in FLAGS.items():
        features[name] = numbers(table[column], 0, 1, whole=True, optional=True) == 1
    return pd.DataFrame(features).astype(float)
