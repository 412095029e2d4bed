"""New values in an Arrow table, whose other cells and types stay as they are."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def with_cells(table: pa.Table, cells: Mapping[str, pd.Series]) -> pa.Table:
    """`cells` holds each field's new values, indexed by the positions of their rows."""
    for name, values in cells.items():
        place, field = table.schema.get_field_index(name), table.schema.field(name)
        column = _replaced(table[name].combine_chunks(), values)
        table = table.set_column(place, field.with_type(column.type), column)
        if column.type != field.type:  # pandas' metadata would name the old type
            table = table.replace_schema_metadata()
    return table


def _replaced(old: pa.Array, values: pd.Series) -> pa.Array:
    if pa.types.is_dictionary(old.type):
        return _recoded(old, values)
    new = pa.array(values.astype(object).infer_objects())
    if old.type == pa.string_view():  # which Arrow cannot take from
        return _replaced(old.cast(pa.large_string()), values).cast(old.type)
    try:
        # A moment is cut to its column's precision, but a fraction is not cut to a whole number.
        new = new.cast(old.type, safe=not pa.types.is_temporal(old.type))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        fractions = pa.types.is_integer(old.type) and pa.types.is_floating(new.type)
        wider = new.type if fractions or old.null_count == len(old) else pa.string()
        old, new = old.cast(wider), new.cast(wider)
    rows = np.arange(len(old))
    rows[values.index] = len(old) + np.arange(len(new))
    return pa.concat_arrays([old, new]).take(rows)


def _recoded(old: pa.DictionaryArray, values: pd.Series) -> pa.DictionaryArray:
    """Levels keep their order, and a new one takes the place that `values` gives it."""
    cells = _replaced(old.dictionary_decode(), values)
    known = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else []
    levels = [pa.array(list(known)), old.dictionary, cells.drop_null()]
    if not old.type.ordered:
        levels = levels[1:]
    dictionary = pa.concat_arrays([part.cast(cells.type) for part in levels]).unique()
    codes = pc.index_in(cells, dictionary).cast(old.type.index_type)
    return pa.DictionaryArray.from_arrays(codes, dictionary, ordered=old.type.ordered)
