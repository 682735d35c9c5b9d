"""The bytes of a scene on the disk, as docs/format.md describes them.

`journal` is the log that every scene keeps. Its leaves lie in the log itself (`log`) or in files
(`npz`, which is imported when it is needed). `native` is this package's part of the compiled core.
"""
