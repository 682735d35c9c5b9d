import os

import pytest


@pytest.fixture(autouse=True)
def without_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
