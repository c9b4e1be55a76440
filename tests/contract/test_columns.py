"""A pipeline's `columns`: headers, expressions, checks and look-ups."""

from decimal import Decimal

import pytest

import importer

CENTS = {
    "sku": {"from": "Article No", "type": "text"},
    "price_cents": {"expr": "price * 100", "type": "integer", "check": "price_cents > 0"},
}


def reasons():
    with importer.Client() as client:
        return {row.line: row.reason for row in client.rejects()}


@pytest.mark.parametrize("existing", [True, False])
def test_money_is_computed_exactly_or_rejected(db, file, existing):
    if existing:
        db.sql(f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, price_cents BIGINT)")
    lines = ("1;19,99", "2;0,07", "3;1,0055", "4;-1,00", "5;ask", "6;", "7;90071992547,09")
    path = file("Article No;Price", *lines)
    importer.run(path, columns=CENTS, chunk_rows=3)
    assert db.rows("items", "sku, price_cents") == [
        ("1", 1999),
        ("2", 7),
        ("6", None),
        ("7", 9007199254709),
    ]
    found = reasons()
    assert "does not fit" in found[4]
    assert (found[5], found[6]) == ("fails the check price_cents > 0", "is not a number")
    assert importer.run(path, columns=CENTS).rows.unchanged == 4


def test_a_quotient_is_exact_or_rejected(db, file):
    columns = {"each": {"expr": "total / pack"}, "near": {"expr": "round(total / 3, 2)"}}
    importer.run(
        file("sku,total,pack", "a,10,4", "b,10,3", "c,10,0"), columns=columns, table="items"
    )
    assert db.rows("items", f"sku, {db.quoted('each')}, near") == [
        ("a", Decimal("2.5"), Decimal("3.33"))
    ]
    assert "use round()" in reasons()[3]
    assert "divides by zero" in reasons()[4]


def test_an_expression_may_rewrite_its_own_column_and_make_the_key(db, file):
    columns = {"sku": {"expr": "upper(sku) || '-' || size"}, "qty": {"expr": "qty * 12"}}
    for qty in (1, 2):
        importer.run(file("sku,size,qty", f"a,07,{qty}", ",1,1"), columns=columns, key="sku")
        assert db.rows("items", "sku, qty") == [("A-07", 12 * qty)]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"expr": "prize * 2"}, "Did you mean 'price'"),
        ({"from": "Cost"}, "needs 'Cost', which the file lacks"),
        ({"expr": "price *"}, "columns.x.expr"),
        ({"expr": "sum(price)"}, "cannot aggregate"),
        ({"expr": "pow(price, 2)", "type": "integer"}, "float"),
        ({"expr": "price * 2", "check": "x + 1"}, "true or false"),
        ({"expr": "price", "chek": "x"}, "Did you mean 'check'"),
        ({"from": "price", "lookup": {"table": "none", "match": "a"}}, "no table none"),
    ],
)
def test_mistakes_are_named_before_any_write(sqlite, file, rule, said):
    with pytest.raises(importer.ImporterError, match=said):
        importer.run(file("sku,price", "a,1"), columns={"x": rule})
    assert "items" not in sqlite.tables()


def test_a_lookup_needs_exactly_one_match(db, file):
    db.sql(
        f"CREATE TABLE brands (id BIGINT PRIMARY KEY, name {db.blind})",
        "INSERT INTO brands VALUES (1, 'Acme'), (2, 'Twin'), (3, 'Twin'), (4, '007')",
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, brand_id BIGINT REFERENCES brands (id))",
    )
    columns = {
        "brand_id": {"from": "Brand", "lookup": {"table": "brands", "match": "name", "take": "id"}}
    }
    path = file("sku,Brand", "a,ACME", "b,Twin", "c,Nobody", "d,", "e,007")
    importer.run(path, columns=columns, chunk_rows=2)
    assert db.rows("items") == [("a", 1), ("d", None), ("e", 4)]
    assert reasons() == {
        3: "matches several rows of brands.name",
        4: "matches no row of brands.name",
    }
    assert importer.run(path, columns=columns).rows.unchanged == 3
