"""Columns that identify people are set aside however often they repeat, and no others are."""

import numpy as np
import pandas as pd
import pytest

import statenc
from statenc.analyses.split import likely_group
from statenc.analyses.tables.files import limits
from statenc.analyses.tables.scan import scan
from statenc.analyses.tables.schema import Schema
from statenc.inference.ranks import Team

EMAILS = [f"user{i}@example.org" for i in range(30)]
PEOPLE = ["Maria Okonkwo", "Xolani Dlamini", "John Thistlewood", "Aroha Ngata", "Li Na"]
UNUSUAL = ["Xolani Dlamini", "Aroha Ngata", "Tevita Fifita", "Siv van Dijk"]
PLACES = ["New York", "Victoria", "George Town", "San Jose", "Charlotte", "Jordan"]


def table(name, values, rows=240):
    random = np.random.default_rng(0)
    cells = pd.Series(values).take(np.arange(rows) % len(values)).reset_index(drop=True)
    return pd.DataFrame({"x": random.normal(size=rows), "y": random.normal(size=rows), name: cells})


def described(name, values, **settings):
    return Schema.infer(table(name, values), **settings).describe().loc[name]


@pytest.mark.parametrize(
    ("name", "values", "note"),
    [
        ("who", EMAILS, "e-mail addresses"),
        ("who", EMAILS[:1], "e-mail addresses"),
        ("who", pd.Categorical(EMAILS[:2], ordered=True), "e-mail addresses"),
        ("who", ["guest", "walk-in", None, "Ann <ann@example.co.uk>"], "e-mail addresses"),
        ("who", ["+44 (0)20 7946 0958", "+33 6 12 34 56 78"], "telephone numbers"),
        ("who", ["(202) 555-0143", "(202)555-0199x12"], "telephone numbers"),
        ("who", ["202.555.0143", "202-555-0199", "none"], "telephone numbers"),
        ("who", ["07700900123", "07700 900456"], "telephone numbers"),
        ("who", ["+12025550143", "+12025550199"], "telephone numbers"),
        ("Tel.", ["555-0143", "555-0199"], "telephone numbers"),
        ("phone2", [2025550143, 2025550199, 3125550111], "telephone numbers"),
        ("Mobile No", [2025550143, np.nan, 3125550111], "telephone numbers"),
        ("contactNumber", pd.Categorical([2025550143, 3125550111]), "telephone numbers"),
        *[
            (name, UNUSUAL, "people's names")
            for name in [
                *["customer_name", "First Name", "surname", "LASTNAME", "Patient's name", "Name"],
                *["name_of_employee", "username", "customer", "created_by", "Prénom"],
            ]
        ],
        ("name", ["王伟", "李娜", "张敏"], "people's names"),
        ("who", PEOPLE, "people's names"),
        ("who", ["SMITH, JOHN", "GARCÍA, JOSÉ", "NGATA, AROHA"], "people's names"),
        *[
            (name, values, "ids")
            for name in ["customerId", "patient_id", "User ID", "USERID", "id", "Member #"]
            for values in ([101, 102, 103], ["a7f", "b3c", "9de"])
        ],
        ("patient", ["P01", "P02", "P03"], "ids"),
        ("Subject", range(308, 326), "ids"),
        ("order_id", [f"A{i}" for i in range(30)], "ids"),
        ("who", ["078-05-1120", "219-09-9999"], "ids"),
        ("Billing Address", ["1 Mill Lane", "22 High St"], "addresses"),
    ],
)
def test_people_are_set_aside(name, values, note):
    column = described(name, values)
    assert (column.set_aside, column.note, column.levels) == ("identifier", note, "")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[(name, PLACES) for name in ["product_name", "country name", "city", "species"]],
        *[(name, range(40)) for name in ["valid", "humid", "paid", "PAID", "ID2", "name_length"]],
        *[(name, range(40)) for name in ["phone", "email", "customer_age", "number_of_patients"]],
        *[(name, ["yes", "no"]) for name in ["telephone", "student", "has_surname", "email"]],
        *[(name, PLACES) for name in ["product_full_name", "type_of_customer"]],
        *[(name, range(10**7, 10**7 + 40)) for name in ["last_contact", "bytes_mobile"]],
        ("passenger_number", [1, 2, 3]),
        ("paid_by", ["Credit Card", "Bank Transfer"]),
        ("id_issued", pd.date_range("2020", periods=40).strftime("%d %b %Y")),
        ("has_customer_id", [0, 1]),
        ("store_id", [1, 2, 3]),
        ("patient", [1, 2, 3, 4, 5]),
        ("phone_revenue", range(10**7, 10**7 + 40)),
        ("Name", ["Iris-setosa", "Iris-versicolor", "Iris-virginica"]),
        *[(name, ["Maths", "History", "Computer Science"]) for name in ["subject", "subject_name"]],
        ("customer", ["new", "returning"]),
        ("contact", ["cellular", "telephone", "unknown"]),
        ("address", ["U", "R"]),
        ("school", ["Thomas Jefferson High", "John Adams Academy"]),
        ("income", ["100-2000", "500-1000", "1000-5000"]),
        ("torque", ["190Nm@2000rpm", "22.4kgm@1750.5rpm"]),
        ("postcode", ["08123", "02134", "02134-1234"]),
        ("change", ["+1234567.89", "+7654321.5", "+1111111.25"]),
        ("population", ["123 456 789", "223 456 780", "23 456 781"]),
        ("day", ["01-02-2024 10:00", "13-02-2024 11:00", "14-02-2024 09:30"]),
    ],
)
def test_ordinary_columns_are_fitted(name, values):
    assert described(name, values).set_aside == ""


def test_a_type_keeps_the_column():
    assert described("email", EMAILS, types={"email": "categorical"}).set_aside == ""
    assert described("user_id", [5, 6, 7], types={"user_id": "continuous"}).set_aside == ""


def test_people_are_the_likely_group_and_names_the_last_choice():
    orders = table("who", EMAILS)
    orders.insert(0, "surname", orders.who.str.replace("@", " "))
    assert likely_group(orders, []) == "who"
    assert likely_group(orders, ["who"]) == "surname"


def orders():
    return table("who", EMAILS).assign(
        x=lambda rows: rows.x + np.resize([0, 8, 8, 0, 0, 8, 0], 240),
        rep=np.resize(PEOPLE, 240),
        reach=np.resize(["+12025550143", "+12025550199", "+13125550111"], 240),
        phone=np.resize([2025550177, 2025550188, 3125550122], 240),
    )


def test_a_streamed_table_is_typed_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 50)
    orders().to_csv(tmp_path / "orders.csv", index=False)
    source = statenc.open_table(tmp_path / "orders.csv")
    found = scan(source, lambda rows, census: Schema.infer(rows, weights=census), Team())
    assert len(found.sample) < 240 and found.schema.fitted == ("x", "y")


def test_nobody_is_in_an_analysis_even_as_its_label(tmp_path):
    rows, models = orders(), {"gmm": statenc.GaussianMixture(2, "diag")}
    found = statenc.analyze(rows, tmp_path / "out", "rep", models=models)
    assert not found.failures and list(found.recommended.sample(5)) == ["x", "y"]
    written = b"".join(file.read_bytes() for file in found.folder.rglob("*.*"))
    people = np.unique(rows.drop(columns=["x", "y"]).to_numpy().astype(str))
    assert [value for value in people if value.lstrip("+").encode() in written] == []
