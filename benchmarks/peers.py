"""simlog and its peers behind one interface, each in the quickest way that we know.

Each frame is with the operating system when `write` returns, except where a name says otherwise.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import simlog
from benchmarks.workloads import Frame

Read = Callable[[int], Frame]

_ROOM = 1_000_000  # frames, so that a Zarr array need not grow


class Store(Protocol):
    def write(self, number: int, frame: Frame) -> None: ...
    def close(self) -> None: ...
    def reader(self) -> Read: ...


class Simlog:
    def __init__(self, directory: Path, example: Frame, **options: Any) -> None:
        self._scene = simlog.Scene.create(directory, **options)

    def write(self, number: int, frame: Frame) -> None:
        self._scene.write(frame)

    def close(self) -> None:
        self._scene.close()

    def reader(self) -> Read:
        scene = simlog.Scene.at(self._scene.path)
        return lambda number: scene.read(frame=number)


class Writev:
    """The limit: the bytes alone, with no names, shapes or checksums."""

    def __init__(self, directory: Path, example: Frame) -> None:
        self._file = open(directory / "raw", "w+b", buffering=0)  # noqa: SIM115
        self._example = example

    def write(self, number: int, frame: Frame) -> None:
        os.writev(self._file.fileno(), [leaf.data for leaf in frame.values()])

    def close(self) -> None:
        os.fsync(self._file.fileno())

    def reader(self) -> Read:
        size = sum(leaf.nbytes for leaf in self._example.values())

        def read(number: int) -> Frame:
            frame = {name: np.empty_like(leaf) for name, leaf in self._example.items()}
            os.preadv(self._file.fileno(), [leaf.data for leaf in frame.values()], number * size)
            return frame

        return read


class Npz:
    """A compressed file for each leaf and frame, as PhiFlow writes them."""

    def __init__(self, directory: Path, example: Frame) -> None:
        self._directory, self._names = directory, list(example)

    def write(self, number: int, frame: Frame) -> None:
        for name, leaf in frame.items():
            np.savez_compressed(self._directory / f"{name}_{number:06d}.npz", leaf)

    def close(self) -> None:
        """There is nothing open."""

    def reader(self) -> Read:
        def load(name: str, number: int) -> Any:
            with np.load(self._directory / f"{name}_{number:06d}.npz") as file:
                return file["arr_0"]

        return lambda number: {name: load(name, number) for name in self._names}


def open_hdf5(path: Path, example: Frame | None = None) -> Any:
    """For reads at random, on which its buffers only add a copy. Tiny chunks stay cached."""
    from h5py import File, h5f, h5p

    access = h5p.create(h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    if example and max(leaf.nbytes for leaf in example.values()) > 4096:
        access.set_cache(0, 521, 0, 0.75)
    return File(h5f.open(os.fsencode(path), h5f.ACC_RDONLY, access))


def box_reader(data: Any, shape: tuple[int, ...]) -> Callable[[tuple[int, ...], Any], None]:
    """Fills an array with the box of a dataset that has this shape and starts at a corner.

    `read_direct` spends 40 µs a call in Python, and a slice is a new array, at the heap's mercy.
    """
    from h5py import h5s, h5t

    stored, memory, kind = data.id.get_space(), h5s.create_simple(shape), h5t.py_create(data.dtype)

    def fill(corner: tuple[int, ...], out: Any) -> None:
        stored.select_hyperslab(corner, shape)
        data.id.read(memory, stored, out, kind)

    return fill


class Hdf5:
    """A growing dataset for each leaf, with a chunk for each frame."""

    def __init__(self, directory: Path, example: Frame, filters: Any = None) -> None:
        import h5py

        self._path, self._example, self._is_raw = directory / "run.h5", example, not filters
        self._file = h5py.File(self._path, "w")
        self._sets = {
            name: self._file.create_dataset(
                name,
                (0, *leaf.shape),
                leaf.dtype,
                maxshape=(None, *leaf.shape),
                chunks=(1, *leaf.shape),
                **(filters(leaf) if filters else {}),
            )
            for name, leaf in example.items()
        }

    def write(self, number: int, frame: Frame) -> None:
        for name, leaf in frame.items():
            data = self._sets[name]
            data.id.set_extent((number + 1, *leaf.shape))
            if self._is_raw:
                data.id.write_direct_chunk((number, *[0] * leaf.ndim), leaf)
            else:
                data[number] = leaf
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def reader(self) -> Read:
        sets = dict(open_hdf5(self._path, self._example))
        return lambda number: {name: data[number] for name, data in sets.items()}


def blosc_filter(leaf: Any) -> Any:
    import hdf5plugin

    return hdf5plugin.Blosc("lz4", 5, hdf5plugin.Blosc.SHUFFLE)


class Adios:
    """Through its engine, with deferred calls. `Stream` looks each variable up at each step."""

    def __init__(self, directory: Path, example: Frame) -> None:
        import adios2

        self._path, self._example = str(directory / "run.bp"), example
        self._adios = adios2.Adios()
        self._io = self._adios.declare_io("write")
        self._variables = {
            name: self._io.define_variable(name, leaf, leaf.shape, [0] * leaf.ndim, leaf.shape)
            for name, leaf in example.items()
        }
        self._engine = self._io.open(self._path, adios2.bindings.Mode.Write)

    def write(self, number: int, frame: Frame) -> None:
        self._engine.begin_step()
        for name, leaf in frame.items():
            self._engine.put(self._variables[name], leaf)
        self._engine.end_step()

    def close(self) -> None:
        self._engine.close()

    def reader(self) -> Read:
        from adios2.bindings import Mode

        self._io = self._adios.declare_io("read")
        engine = self._io.open(self._path, Mode.ReadRandomAccess)
        variables = {name: self._io.inquire_variable(name) for name in self._example}

        def read(number: int) -> Frame:
            frame = {name: np.empty_like(leaf) for name, leaf in self._example.items()}
            for name, variable in variables.items():
                variable.set_step_selection([number, 1])
                engine.get(variable, frame[name], Mode.Deferred)
            engine.perform_gets()
            return frame

        return read


class Gsd:
    """Without `flush` a kill loses its buffer. With it, it also syncs each frame."""

    def __init__(self, directory: Path, example: Frame, flush: bool = False) -> None:
        import gsd.fl

        self._flush = flush
        self._path, self._example = str(directory / "run.gsd"), example
        self._file = gsd.fl.open(self._path, "w", "bench", "bench", [1, 0])

    def write(self, number: int, frame: Frame) -> None:
        for name, leaf in frame.items():
            self._file.write_chunk(name, leaf if leaf.ndim < 3 else leaf.reshape(len(leaf), -1))
        self._file.end_frame()
        if self._flush:
            self._file.flush()

    def close(self) -> None:
        self._file.close()

    def reader(self) -> Read:
        import gsd.fl

        file = gsd.fl.open(self._path, "r")
        return lambda number: {
            name: file.read_chunk(number, name).reshape(leaf.shape)
            for name, leaf in self._example.items()
        }


class Zarr:
    def __init__(self, directory: Path, example: Frame) -> None:
        import zarr

        group = zarr.open_group(directory / "run.zarr", mode="w")
        self._arrays = {
            name: group.create_array(
                name, shape=(_ROOM, *leaf.shape), dtype=leaf.dtype, chunks=(1, *leaf.shape)
            )
            for name, leaf in example.items()
        }

    def write(self, number: int, frame: Frame) -> None:
        for name, leaf in frame.items():
            self._arrays[name][number] = leaf

    def close(self) -> None:
        """There is nothing open."""

    def reader(self) -> Read:
        return lambda number: {name: data[number] for name, data in self._arrays.items()}


class Tensorstore:
    """Zarr v3 with Blosc LZ4 and no syncing. Its leaves are written and read concurrently."""

    def __init__(self, directory: Path, example: Frame) -> None:
        import tensorstore

        blosc = {
            "name": "blosc",
            "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "shuffle"},
        }
        self._arrays = {
            name: tensorstore.open(
                {
                    "driver": "zarr3",
                    "kvstore": {"driver": "file", "path": str(directory / name)},
                    "context": {"file_io_sync": False},
                    "metadata": {"codecs": [blosc]},
                },
                create=True,
                dtype=leaf.dtype,
                shape=(_ROOM, *leaf.shape),
                chunk_layout=tensorstore.ChunkLayout(chunk_shape=(1, *leaf.shape)),
            ).result()
            for name, leaf in example.items()
        }

    def write(self, number: int, frame: Frame) -> None:
        for done in [self._arrays[name][number].write(leaf) for name, leaf in frame.items()]:
            done.result()

    def close(self) -> None:
        """There is nothing open."""

    def reader(self) -> Read:
        def read(number: int) -> Frame:
            pending = {name: data[number].read() for name, data in self._arrays.items()}
            return {name: leaf.result() for name, leaf in pending.items()}

        return read
