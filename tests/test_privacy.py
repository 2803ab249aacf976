import pytest

from tinyops.privacy import without_logins


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://ann:pw@host:5000/x.", "at https://host:5000/x."),
        ("https://token@host", "https://host"),
        ("postgresql://ann:ab/c@d@host/db", "postgresql://host/db"),
        ("mysql://host/db?password=x&ssl=1", "mysql://host/db?password=***&ssl=1"),
        ("abfs://container@account/run", "abfs://container@account/run"),
        ("http://host:5000/models/chat@champion", "http://host:5000/models/chat@champion"),
        ("models:/chat@champion", "models:/chat@champion"),
    ],
)
def test_secrets_leave_an_address_and_nothing_else_does(text, shown):
    assert without_logins(text) == shown
