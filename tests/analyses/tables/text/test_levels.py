import pandas as pd
import pytest

from statenc.analyses.tables.schema import Schema
from statenc.analyses.tables.text.levels import Levels


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("cells", "count"),
    [
        ("AA,Aa,aa", 3),
        ("AA,aa", 2),
        ("mM,MM,mm", 3),
        ("A,a", 2),
        ("A,a,B,b", 4),
        ("A/A,A/a,a/a", 3),
        ("AABB,AaBb,aabb,Aabb", 4),
        ("mW,MW,kW", 3),
        ("AA,Aa,aa,Unknown,unknown", 4),
        ("Male,male,MALE ,Female", 2),
        ("A,a,B,b,AB,ab,O,o", 4),
        ("I,i,II,ii,III", 3),
        ("S,s,M,m,L,l", 3),
        ("y,Y,n,N", 2),
        ("M,m,F,f", 2),
        ("no,No,NO,nO,yes,Yes,yES", 2),
        ("NY,ny,Ny,CA,ca", 2),
        ("AA,aa,AG,ag,GG", 3),
        ("iPhone,iphone,IPHONE,Pixel", 2),
        ("true,TRUE,False,0", 2),
        ("A,B,C," * 12 + "b", 3),
    ],
)
def test_when_case_tells_levels_apart(cells, count, dtype):
    frame = pd.DataFrame({"c": pd.Series(cells.split(",") * 5, dtype=dtype)})
    schema = Schema.infer(frame)
    assert len(schema.columns[0].levels) == schema.encode(frame).values.unique().numel() == count


def test_a_later_cell_is_matched_in_any_case_unless_that_is_ambiguous():
    assert [Levels(["AA", "Aa", "other"]).code(c) for c in ("Aa ", "aa", "OTHER")] == [1, None, 2]
    assert [Levels(["AA", "bb"]).code(c) for c in ("aa", "Aa", "BB")] == [0, 0, 1]
