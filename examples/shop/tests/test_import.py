from io import BytesIO

import pytest
from sqlalchemy import func, select

from shop import catalog_csv
from shop.extensions import db, kit
from shop.jobs.import_products_job import ImportProductsJob
from shop.models import Product

HEADER = "sku,name,price\n"


def upload_file(admin, content):
    return admin.post("/admin/imports", data={"file": (BytesIO(content), "teas.csv")}).location


def count_imported():
    return db.session.scalar(select(func.count()).where(Product.sku.startswith("T-")))


def test_import_inserts_new_and_updates_existing_products(admin, job_queue):
    page = upload_file(admin, f"{HEADER}T-1,Hōjicha,11.5\nSEN-100,Sencha,13\n".encode("utf-8-sig"))

    job_queue.drain()

    assert "1 added as drafts, 1 updated" in admin.get(page).text
    sencha = db.session.get(Product, 1)
    assert (sencha.price, sencha.state) == (1300, "on_sale")
    assert sencha.description


def test_interrupted_import_reports_progress_and_resumes(admin, job_queue):
    page = upload_file(admin, (HEADER + "".join(f"T-{n},Tea,5\n" for n in range(1200))).encode())
    job_queue.interrupt(ImportProductsJob, during="save_rows", cursor=1000)

    job_queue.perform_enqueued()
    assert count_imported() == 1000
    assert '<progress value="1000" max="1200"' in admin.get(page).text

    job_queue.perform_enqueued()
    assert count_imported() == 1200
    assert "1,200 added as drafts, 0 updated" in admin.get(page).text


def test_invalid_row_rejects_whole_file(admin, job_queue):
    page = upload_file(admin, f"{HEADER}T-1,Tea,5\nT-2,Tea,free\n".encode())

    job_queue.drain()

    assert "Line 3:" in admin.get(page).text
    assert count_imported() == 0


def test_non_utf8_file_is_rejected(admin, job_queue):
    page = upload_file(admin, HEADER.encode("utf-16"))

    job_queue.drain()

    assert "not UTF-8" in admin.get(page).text
    assert f'href="{page}"' in admin.get("/admin/").text


def test_cancelled_import_is_shown_as_stopped(admin, job_queue):
    page = upload_file(admin, f"{HEADER}T-1,Tea,5\n".encode())

    kit.cancel(job_queue.assert_enqueued(ImportProductsJob)[0].job_id)

    assert "stopped after 0 rows" in admin.get(page).text
    assert "Stopped" in admin.get("/admin/").text


def test_oversized_upload_names_size_limit(app, admin):
    app.config["MAX_CONTENT_LENGTH"] = 100_000
    response = admin.post("/admin/imports", data={"file": (BytesIO(bytes(100_001)), "teas.csv")})
    assert response.status_code == 413
    assert "at most 0.1 MB" in response.text


def test_decomposed_accents_are_normalized():
    [row] = catalog_csv.read_products(f"{HEADER}T-1,Ho\u0304jicha,5".encode())
    assert row.name == "Hōjicha"


def test_whole_price_may_precede_integer_column():
    assert catalog_csv.read_products(b"sku,name,price,stock\nT-1,Tea,12,50")[0].price == 1200


@pytest.mark.parametrize(
    "text",
    [
        'sku,name,price\r\nT-1,Tea,"$1,240.50"\r\n',
        'sku,name,price,note\nT-1,Tea,1240.5,"two\nlines"\n',
        "Price list\n\nName;SKU;Price;Stock\n;;;\nTea;T-1;1.240,50;3\n",
        "sku\tname\tprice\t\n T-1 \tTea\t1 240,5\t\n\n",
    ],
)
def test_spreadsheet_exports_are_parsed(text):
    assert catalog_csv.read_products(text.encode()) == [("T-1", "Tea", 124050, None)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "No row names the columns"),
        (HEADER, "no products"),
        ("sku,name,price,price\n", "Two columns are called price"),
        (f"{HEADER}T-1,Tea,1.240", "Line 2: '1.240' could be thousands or a fraction"),
        (f"{HEADER}T-1,Tea,€5", "Line 2: '€5' is not an amount in dollars"),
        (f"{HEADER}T-1,Tea,12,50", "Line 2: it has more cells"),
        (f'{HEADER}T-1,"Tea,5\nT-2,Tea,6', "Line 2: .*quote left open"),
        (f"{HEADER}T-1,Tea\0,5", "Line 2: it has the control character"),
        ("sku,name,price,description\nT-1,Tea,1,240.00", "Line 2: 1,240.00 could be one price"),
        ("sku,name,price,description\nT-1,Tea,$1,240,", r"Line 2: \$1,240 could be one price"),
        ("sku,name,price,description\nT-1,Tea,12,50", "Line 2: 12,50 could be one price"),
        ("sku,name,price,stock\nT-1,Tea,1,240.00", "Line 2: 1,240.00 could be one price"),
        (f"{HEADER}T-1,,5", "Line 2: the name"),
        (f"{HEADER}T-1,Tea,5\nT-1,Tea,6", "Line 3: the SKU T-1 is here twice"),
    ],
)
def test_invalid_file_is_rejected_with_reason(text, expected_message):
    with pytest.raises(catalog_csv.CatalogError, match=expected_message):
        catalog_csv.read_products(text.encode())
