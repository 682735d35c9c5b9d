"""The default store, whose leaves lie in the log itself."""

from simlog._store.log._store import LogStore
