import random
import string

import pytest
import xxhash

from tinyops.errors import first_line
from tinyops.privacy import address_key, without_logins

WITHOUT_SECRETS = [
    "abfs://container@account/run",
    "abfss://container@account.dfs.core.windows.net/run",
    "http://host:5000/models/chat@champion",
    "http://[::1]:5000/mlflow/",
    "https://host/v1?api-version=2024-02-01",
    "HTTP://Host:5000",
    "models:/chat@champion",
    "org/model@rev",
    "hf://org/model@rev/checkpoint-5",
    "s3://bucket/x",
    "s3://bucket/my run/lr=1;bs=2#3/10:30@a.b",
    "zip://run::s3://bucket/a.zip",
    "sqlite:///mlflow.db",
    "sqlite:////home/ann@corp/my runs/mlflow.db?timeout=30",
    "sqlite:///:memory:",
    "postgresql://ann@host:5432/db?sslmode=require&options=-csearch_path=team",
    "postgresql:///db?host=/var/run/postgresql",
    "databricks://scope:prefix",
    "file:///runs/a",
    "/runs/a:b@c.org/what?lr=1&bs=2",
    "runs/10:30/step@5",
    "127.0.0.1:6379",
]
WITH_LOGINS = {
    "https://ann:pw@host:5000/x": "https://host:5000/x",
    "https://token@host": "https://host",
    "s3://key:se/cr+et@bucket/run": "s3://bucket/run",
    "redis://:pw@host:6379/0": "redis://host:6379/0",
    "postgresql://ann:ab/c@d@host/db": "postgresql://host/db",
    "mysql+pymysql://ann:p%40w@host/db?charset=utf8mb4": "mysql+pymysql://host/db?charset=utf8mb4",
    "mysql://host/db?password=x&ssl=1": "mysql://host/db?password=***&ssl=1",
}
ORDINARY = {address: address for address in WITHOUT_SECRETS} | WITH_LOGINS


@pytest.mark.parametrize(("address", "shown"), ORDINARY.items())
def test_an_ordinary_address_is_shown_and_stored_as_in_the_first_release(address, shown):
    assert without_logins(address) == shown
    assert address_key(address) == xxhash.xxh3_64_hexdigest(shown.encode())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me@corp:S3CRET@host/db", "postgresql://host/db"),
        ("postgresql://me:12/ab@host/db", "postgresql://host/db"),
        ("https://me:12/ab@host", "https://host"),
        ("postgresql://me:two words@host/db", "postgresql://host/db"),
        ("postgresql://me:S3CRET", "postgresql://***"),
        ("postgresql:/me:S3CRET@host/db", "postgresql:/host/db"),
        ("me:S3CRET@host:5000", "host:5000"),
        ("me:S3CRET@host/db", "host/db"),
        ("postgresql://DOM/me:S3CRET@host/db", "postgresql://***"),
        ("mssql://host/db;PWD=S3CRET", "mssql://***"),
        ("https://me:1234/S3/CRET@host", "https://host"),
        ("mssql://host/db?PWD=S3CRET&driver=ODBC", "mssql://host/db?PWD=***&driver=ODBC"),
        ("mssql://host/db?driver=ODBC;PWD=S3&CRET=x", "mssql://host/db?driver=ODBC;PWD=***"),
        ("mssql:///?odbc_connect=UID%3Dme%3BPWD%3DS3CRET", "mssql:///?odbc_connect=***"),
        ("sqlserver://host;PWD=S3CRET", "sqlserver://***"),
        ("postgresql://me:pw@host/db?password=S3@CRET", "postgresql://***"),
        ("https://host/?auth=S3CRET", "https://host/?auth=***"),
        ("https://host/?S3CRET==", "https://host/?***"),
        ("https://host/#access_token=S3CRET", "https://host/#access_token=***"),
        ("zip://run::s3://key:S3CRET@bucket/a.zip", "zip://run::s3://bucket/a.zip"),
        ("at https://ann:pw@host:5000/x.", "at https://host:5000/x."),
        ("from 'http://a:S3CRET@one' to (s3://b:S3 CRET@two/x), once", "from 'http://one' to (s3://two/x), once"),
        ("exceeded with url: /health?auth=S3CRET (Caused by", "exceeded with url: /health?auth=*** (Caused by"),
        ("MLflow at http://host:5000 has no quiz@current.", "MLflow at http://host:5000 has no quiz@current."),
        ("Is it https://host/a? Ask ann@corp.org: now.", "Is it https://host/a? Ask ann@corp.org: now."),
    ],
)
def test_secrets_leave_an_address_and_nothing_else_does(text, shown):
    assert without_logins(text) == shown


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me@corp:{}@host/db",
        "mysql+pymysql://me:{}@host:3306/db?charset=utf8",
        "https://me:{}@host",
        "s3://key:{}@bucket/run",
        "mssql://me@host:1433/db?driver=odbc&PWD={}",
        "https://host/v1?auth={}",
    ],
)
def test_no_part_of_a_random_password_is_shown(form):
    rng, letters = random.Random(0), set("QXZ")  # no form holds them outside its password
    for _ in range(500):
        password = "".join(rng.choices("QXZQXZQXZ12:/@" + string.punctuation, k=rng.randint(1, 16)))
        address = form.format(rng.choice(["", "12/", "12"]) + password)
        spaced = form.format(f"{password} Q")
        for shown in (without_logins(address), without_logins(spaced), first_line(OSError(f"No '{address}' here"))):
            assert letters.isdisjoint(shown), (address, shown)


def test_stores_that_are_shown_alike_have_keys_of_their_own():
    addresses = [
        *(f"mssql:///?odbc_connect=SERVER%3D{host}" for host in "ab"),
        *(f"postgresql://ann:pw@{host}/db?user=ann@corp" for host in "ab"),
        *(f"https://host/?tenant={name}" for name in "ab"),
    ]
    assert len(set(map(without_logins, addresses))) == 3
    assert len(set(map(address_key, addresses))) == 6


@pytest.mark.parametrize("address", ["postgresql://me@corp:pw@host/db", "mssql://host/db?PWD=pw", "s3://me:12/ab@b"])
def test_an_address_that_the_first_release_hashed_whole_keeps_its_key(address):
    assert address_key(address) == xxhash.xxh3_64_hexdigest(address.encode())
