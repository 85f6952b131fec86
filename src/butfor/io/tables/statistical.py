"""Stata, SPSS and SAS files, whose columns have types, value labels and declared missing values."""

from __future__ import annotations

import io
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from butfor.io.tables import sentinels, table_limits
from butfor.io.tables.file_layout import FileLayout, Needed, expectations, option
from butfor.io.tables.parquet import mask_missing
from butfor.utils.errors import ButforError, counted, listing
from butfor.utils.files import contents, format_suffix

FORMATS = {  # the program, and pyreadstat's reader
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_XPORT_RECORD, _XPORT_TABLE, _XPORT_ROWS = 80, b"HEADER RECORD*******MEMB", b"HEADER RECORD*******OBS"
_TRIAL = "import io, sys, pyreadstat; pyreadstat.{}(io.BytesIO(sys.stdin.buffer.read()), output_format='dict', **{!r})"
_DAY, _SECOND = 86_400_000, 1000
# Only its display format says that a number is a time: the format, the milliseconds in a unit, and the zero of a date.
_TIMES: dict[str, list[tuple[str, int, str | None]]] = {
    "Stata": [(r"%-?t?d", _DAY, "1960-01-01"), (r"%-?t[cC]", 1, "1960-01-01")],
    "SPSS": [(r"([AEJS]?DATE(TIME)?|YMDHMS|(Q|MO|WK)YR)\d", _SECOND, "1582-10-14"), (r"[DM]?TIME\d", _SECOND, None)],
    "SAS": [
        (r"(DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|YEAR)|NLDATM|(E|B|IS)8601D[TNZ])[\d.]*$", _SECOND, "1960-01-01"),
        (r"(TIME(AMPM)?|HHMM|MMSS|TOD|(E|B|IS)8601TM)[\d.]*$", _SECOND, None),
        (
            r"((NL)?DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN"
            r"|(E|B|IS)8601DA)[\d.]*$",
            _DAY,
            "1960-01-01",
        ),
    ],
}
_NO_ANSWER = re.compile(
    r"\b(missing|refus\w*|declined|(do ?n.?t|does ?n.?t|do not|not) known?|unknown|dk|n/?a|inap\w*|skip\w*"
    r"|no (answer|response|data)|non.?response|not (applicable|answered|asked|ascertained|available|stated|reported)"
    r"|prefer not)\b",
    re.IGNORECASE,
)


def read_statistical(
    file: Path, data: bytes, layout: FileLayout, needed: Needed | None
) -> tuple[pd.DataFrame, list[str]]:
    name, (program, reader) = str(file), FORMATS[format_suffix(file)]
    layout.refuse(f"a file of {program}", "sheet", "header", "first_row", "delimiter", "decimal")
    if reader == "read_por":
        layout.refuse("a portable file of SPSS", "encoding")
    frame, facts = _table(name, data, program, reader, layout.encoding)
    layout, notes = layout.for_columns(name, list(frame.columns)), list[str]()
    labels = _catalogue(file, facts, layout.encoding, notes) if program == "SAS" else facts.variable_value_labels
    expected, columns = expectations(list(frame.columns), needed), {}
    for title in frame.columns:
        series = _plain(frame[title], facts.readstat_variable_types[title])
        series = _timed(series, program, facts.original_variable_types[title] or "")
        series = mask_missing(series, layout.missing_marks(title))
        named = {code: label.strip() for code, label in labels.get(title, {}).items() if label.strip()}
        if title in layout.labels:
            series = _categorical(series, named, False).astype(object)
        elif named and series.dtype.kind not in "mM":
            said = notes if title in expected else []
            series = _answers(series, named, said)
            if title not in layout.codes and not _are_codes(expected.get(title), series, named):
                series = _labelled(series, named, facts.variable_measure[title] != "nominal", said)
        columns[title] = _whole(mask_missing(series, layout.missing_marks(title)))
    return pd.DataFrame(columns), notes


def _table(name: str, data: bytes, program: str, reader: str, encoding: str | None) -> tuple[pd.DataFrame, Any]:
    """The stored values, with NaN for every missing value that the file declares or tags."""
    if reader == "read_xport" and data.count(_XPORT_TABLE) > 1:
        raise ButforError(f"{name!r} holds several tables.", "Export the one that you need by itself.")
    _try_apart(name, data, reader, metadataonly=True)
    facts = _parsed(name, data, program, reader, encoding, metadataonly=True)[1]
    width, promised = facts.number_columns, facts.number_rows
    table_limits.require_fit(name, promised or 0, width)
    most = table_limits.MAX_CELLS // max(width, 1) + 1  # some files do not say how many rows they have
    frame, facts = _parsed(name, data, program, reader, encoding, row_limit=most, disable_datetime_conversion=True)
    table_limits.require_fit(name, len(frame), width)
    if not all(isinstance(title, str) for title in frame.columns):
        raise ButforError(f"{name!r} is damaged: a column has no name.", "Get a new copy of it.")
    if len(frame) < (promised or 0) or not _is_complete(data, reader, facts):
        raise ButforError(f"{name!r} is cut short, after {counted(len(frame), 'row')}.", "Get a new copy of it.")
    if frame.empty:
        raise ButforError(f"{name!r} has no rows.", "Save it again, with at least one.")
    return frame, facts


def _is_complete(data: bytes, reader: str, facts: Any) -> bool:
    """The reader stops without a word inside Stata's value labels, or inside a row of a transport file."""
    if reader == "read_xport":
        end = data.find(_XPORT_ROWS) + _XPORT_RECORD + facts.number_rows * sum(facts.variable_storage_width.values())
        return not len(data) % _XPORT_RECORD and not data[end : end + _XPORT_RECORD].strip(b" \0")
    return not data.startswith(b"<stata_dta>") or data.rfind(b"</stata_dta>") > 0


def _try_apart(name: str, data: bytes, reader: str, **options: Any) -> None:
    """A damaged header can crash the reader's C code, so a process of its own reads the header first."""
    command = [sys.executable, "-P", "-c", _TRIAL.format(reader, options)]
    paths = {"PYTHONPATH": os.pathsep.join(path for path in map(str, sys.path) if path)}
    ended = subprocess.run(command, input=data, env=os.environ | paths, capture_output=True, check=False)
    if ended.returncode not in (0, 1):  # 1 is an exception, which is met again here
        raise ButforError(f"{name!r} has a damaged header.", "Get a new copy of it.")


def _parsed(name: str, data: bytes, program: str, reader: str, encoding: str | None, **options: Any) -> Any:
    import pyreadstat

    try:
        return getattr(pyreadstat, reader)(io.BytesIO(data), **options, **{"encoding": encoding} if encoding else {})
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        LookupError,
        TypeError,
        OSError,
        OverflowError,
    ) as error:
        raise ButforError(
            f"{name!r} is not a file of {program} that can be read: {str(error).rstrip('.')}.",
            f"Get a new copy, or save it again from {program}. If only its text is at fault, name the encoding: "
            f"{option('encoding', 'cp1252')} for Western Windows.",
        ) from None


def _catalogue(file: Path, facts: Any, encoding: str | None, notes: list[str]) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a file of their own, under the names of the columns' formats."""
    stem = Path(file.name.removesuffix(".gz")).stem
    beside = (file.with_name(f"{name}.sas7bcat") for name in (stem, "formats"))
    if not facts.variable_to_label or not (path := next((one for one in beside if one.is_file()), None)):
        return {}
    try:
        data = contents(path, table_limits.MAX_FILE_BYTES, "catalogue")
        _try_apart(str(path), data, "read_sas7bcat")
        formats = _parsed(str(path), data, "SAS", "read_sas7bcat", encoding)[1].value_labels
    except ButforError as error:
        notes.append(f"{error.problem} The codes were kept, without their labels.")
        return {}
    return {title: formats.get(name, {}) for title, name in facts.variable_to_label.items()}


def _plain(series: pd.Series, stored: str) -> pd.Series:
    if stored == "string":
        texts = series.astype(object).where(series.notna(), "").str.strip()
        return texts.mask(texts.isin(["", "."]))
    if stored == "float":  # by its shortest digits, so that 0.1 is not 0.10000000149
        singles = pa.array(series.to_numpy(np.float32)).cast(pa.string())
        return pd.Series(singles.cast(pa.float64()).to_numpy(), name=series.name)
    return series.astype(float)


def _whole(series: pd.Series) -> pd.Series:
    """Whole numbers with no missing values are integers, as in a CSV file."""
    is_whole = series.dtype.kind == "f" and ((series == series.round()) & (series.abs() < 2**53)).all()
    return series.astype(np.int64) if is_whole else series.infer_objects()


def _timed(series: pd.Series, program: str, display: str) -> pd.Series:
    for pattern, unit, zero in _TIMES[program]:
        if series.dtype.kind == "f" and re.match(pattern, display):
            spans = (series.where(series.abs() < 2**62 / unit) * unit).round().to_numpy().astype("m8[ms]")
            return pd.Series(spans if zero is None else np.datetime64(zero, "ms") + spans, name=series.name)
    return series


def _answers(series: pd.Series, labels: Mapping[Any, str], notes: list[str]) -> pd.Series:
    """Without codes such as 99 or -9 whose labels say that there is no answer, though the file does not declare it."""
    if series.dtype.kind != "f":
        return series
    codes = {code: text for code, text in labels.items() if not isinstance(code, str) and sentinels.is_code(code)}
    codes = {code: text for code, text in codes.items() if _NO_ANSWER.search(text) and (series == code).any()}
    missing = series.isin(list(codes))
    if codes:
        notes.append(f"In {series.name!r}, {_legend(codes)} was read as a missing value (count: {missing.sum():,}).")
    return series.mask(missing)


def _are_codes(states: Any, series: pd.Series, labels: Mapping[Any, str]) -> bool:
    """Whether the variable that the column is for takes numbers, or has the codes and not the labels as its states."""
    if states is None:
        return False
    spelt = {_spelt(getattr(state, "name", state)) for state in states}
    has_codes = any(_spelt(code) in spelt for code in labels)
    return not spelt or (has_codes and not spelt >= {labels.get(code) for code in series.dropna().unique()})


def _labelled(series: pd.Series, labels: Mapping[Any, str], is_ordered: bool, notes: list[str]) -> pd.Series:
    """Labels, if each value has its own. A scale that is labelled only at its ends is a number."""
    present = sorted(series.dropna().unique())
    used = {code: labels[code] for code in present if code in labels and labels[code] != _spelt(code)}
    if present and len(set(used.values())) == len(present):
        return _categorical(series, labels, is_ordered and series.dtype.kind == "f")
    if used:
        notes.append(f"{series.name!r} keeps its codes, as not all have a label of their own: {_legend(used)}.")
    return series


def _categorical(series: pd.Series, labels: Mapping[Any, str], is_ordered: bool) -> pd.Series:
    texts = {code: labels.get(code, _spelt(code)) for code in sorted(series.dropna().unique())}
    return series.map(texts).astype(pd.CategoricalDtype(list(dict.fromkeys(texts.values())), is_ordered))


def _spelt(code: Any) -> str:
    return str(code).removesuffix(".0") if isinstance(code, float) else str(code)


def _legend(labels: Mapping[Any, str]) -> str:
    return listing((f"{_spelt(code)} = {text}" for code, text in labels.items()), 6)
