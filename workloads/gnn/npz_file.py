"""Reads a graph from NumPy's archive of arrays. Nothing is ever unpickled."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from trainbed.core.errors import InputError
from trainbed.core.wording import counted, first_few
from trainbed.workloads.gnn.catalogue import MOST_CLASSES
from trainbed.workloads.gnn.dataset import Ids, distinct
from trainbed.workloads.gnn.graph import USE_A_PROFILE, Graph, check_size, undirected

MOST_UNPACKED_BYTES = 2_000_000_000

_FEATURES = ("x", "features", "attr_matrix", "node_feat", "node_features", "feat", "feature")
_LABELS = ("y", "labels", "label", "node_label", "node_labels")
_SAVE_AGAIN = "Save it again with numpy.savez."


def read_npz(path: Path) -> Graph:
    with open(path, "rb") as file:
        archive = _Archive(file)
        features = _features(archive)
        graph = _adjacency_matrix(archive) or _edge_index(archive, features)
        if features is not None and len(features) != graph.nodes:
            raise InputError(f"it has features for {len(features):,} nodes, of {graph.nodes:,}. Save a row for each.")
        graph = _with_labels(replace(graph, features=features), archive)
        graph = _with_split(graph, archive)
    unused = [name for name in archive.unread if not name.endswith(("_names", "_is_array"))]
    return graph.noting(f"These arrays of the graph's file are not used: {_listed(unused)}.") if unused else graph


def _listed(names: list[str]) -> str:
    return first_few((repr(name[:40]) for name in names), most=12)


class _Archive:
    def __init__(self, file: BinaryIO) -> None:
        try:
            self._arrays = np.load(file, allow_pickle=False)
        except (zipfile.BadZipFile, ValueError, RuntimeError) as error:
            raise InputError(f"it is damaged or cut short ({error}). {_SAVE_AGAIN}") from None
        self.unread: list[str] = list(self._arrays)
        members = self._arrays.zip.infolist()
        # zipfile unpacks no more of a member than its stated size, but only under the methods that NumPy uses.
        methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
        if not all(member.filename.endswith(".npy") and member.compress_type in methods for member in members):
            raise InputError("it is a zip file that NumPy did not write. Unpack it, or save a spreadsheet as CSV.")
        size = sum(member.file_size for member in members)
        if size > MOST_UNPACKED_BYTES:
            problem = f"it unpacks to {size / 1e9:.3g} GB, and the limit is {MOST_UNPACKED_BYTES / 1e9:g} GB."
            raise InputError(f"{problem} {USE_A_PROFILE}")

    def find(self, *names: str) -> str | None:
        return next((name for name in names if name in self._arrays.files), None)

    def array(self, name: str) -> NDArray[Any]:
        self.unread = [other for other in self.unread if other != name]
        try:
            return np.asarray(self._arrays[name])
        except Exception as error:  # NumPy evaluates the header, so a damaged one may raise nearly anything
            if "Object arrays" in str(error):
                problem = f"'{name}' holds pickled objects, which could run code and are never loaded."
                raise InputError(f"{problem} Save it as a plain array of numbers.") from None
            raise InputError(f"'{name}' is missing, damaged or cut short ({error}). {_SAVE_AGAIN}") from None

    def integers(self, name: str) -> Ids:
        return _integers(name, self.array(name)).ravel()

    def ids(self, name: str, end: int) -> Ids:
        return _below(name, self.integers(name), end)


def _finite(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biuf":
        raise InputError(f"'{name}' holds values of type {array.dtype}. Save it as real numbers.")
    if array.dtype.kind == "f":
        _refuse(name, array, ~np.isfinite(array), "Replace it with a finite number.")
    return array


def _integers(name: str, array: NDArray[Any]) -> Ids:
    if _finite(name, array).dtype.kind == "f":
        _refuse(name, array, (array != np.floor(array)) | (np.abs(array) > np.float64(2**53)), "Use whole numbers.")
    return array.astype(np.int64, copy=False)


def _below(name: str, ids: Ids, end: int) -> Ids:
    _refuse(name, ids, (ids < 0) | (ids >= end), f"That is out of range: use ids from 0 to {end - 1}.")
    return ids


def _refuse(name: str, array: NDArray[Any], wrong: NDArray[np.bool_], remedy: str) -> None:
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(f"{name}[{', '.join(map(str, place))}] is {array[place]}. {remedy}")


def _misshapen(name: str, array: NDArray[Any], wanted: str) -> InputError:
    return InputError(f"'{name}' has the shape {array.shape}. Save it with {wanted}.")


def _sparse(archive: _Archive, prefix: str) -> tuple[tuple[int, int], Ids, Ids, NDArray[Any]]:
    """A matrix's shape, and each entry's row, column and value. SciPy's checks would not name a faulty entry."""
    shape = archive.integers(f"{prefix}shape")
    if shape.shape != (2,) or shape.min() < 1:
        raise InputError(f"'{prefix}shape' is not the shape of a matrix. Save its numbers of rows and of columns.")
    height, width = shape.tolist()
    values = _finite(f"{prefix}data", archive.array(f"{prefix}data")).ravel()
    check_size(height, 0 if prefix.startswith("attr") else len(values))
    layout = "csr"
    if archive.find(f"{prefix}format"):
        layout = archive.array(f"{prefix}format").tobytes()[:20].replace(b"\0", b"").decode("latin-1")
    if layout == "coo":
        rows, columns = archive.ids(f"{prefix}row", height), archive.ids(f"{prefix}col", width)
    elif layout in ("csr", "csc"):
        lines, length = (height, width) if layout == "csr" else (width, height)
        starts = archive.integers(f"{prefix}indptr")
        if starts.shape != (lines + 1,) or starts[0] or starts[-1] != len(values) or (starts[1:] < starts[:-1]).any():
            raise InputError(f"'{prefix}indptr' does not rise from 0 to {len(values)} in {lines} steps. {_SAVE_AGAIN}")
        major = np.repeat(np.arange(lines), np.diff(starts))
        minor = archive.ids(f"{prefix}indices", length)
        rows, columns = (major, minor) if layout == "csr" else (minor, major)
    else:
        raise InputError(f"its matrix is in the format {layout!r}. Convert it with .tocsr() before you save it.")
    if not len(rows) == len(columns) == len(values):
        raise InputError(f"'{prefix}data' and its indices differ in length. {_SAVE_AGAIN}")
    return (height, width), rows, columns, values


def _prefix(archive: _Archive, *prefixes: str) -> str | None:
    return next((prefix for prefix in prefixes if archive.find(f"{prefix}indptr", f"{prefix}format")), None)


def _features(archive: _Archive) -> NDArray[np.float32] | None:
    with np.errstate(over="ignore"):
        if name := _prefix(archive, "attr_", "attr_matrix."):
            shape, rows, columns, values = _sparse(archive, name)
            check_size(shape[0], width=shape[1])
            features = np.zeros(shape, np.float32)
            np.add.at(features, (rows, columns), values.astype(np.float32))
        elif name := archive.find(*_FEATURES):
            given = _finite(name, archive.array(name))
            if given.ndim not in (1, 2) or not given.size:
                raise _misshapen(name, given, "a row of features for each node")
            check_size(len(given), width=given.size // len(given))
            features = np.ascontiguousarray(given.reshape(len(given), -1), np.float32)
        else:
            return None
    if np.isinf([features.min(), features.max()]).any():
        raise InputError("a feature is too large for 32 bits. Scale the features down.")
    return features


def _adjacency_matrix(archive: _Archive) -> Graph | None:
    prefix = _prefix(archive, "adj_", "adj_matrix.", "")
    if prefix is None:
        return None
    (nodes, width), rows, columns, values = _sparse(archive, prefix)
    if nodes != width:
        raise InputError(f"its matrix is {nodes:,} by {width:,}. Save a square one, a row and a column a node.")
    is_edge = values != 0
    graph = undirected(nodes, rows[is_edge], columns[is_edge])
    if zeros := np.count_nonzero(~is_edge):
        graph = graph.noting(f"The graph's matrix stores {counted(int(zeros), 'zero')}, and a zero is no edge.")
    return graph.noting("The graph's edge weights are not used.") if (values[is_edge] != 1).any() else graph


def _edge_index(archive: _Archive, features: NDArray[np.float32] | None) -> Graph:
    name = archive.find("edge_index", "edges")
    if not name:
        raise InputError(
            f"it has no edges among its arrays ({_listed(archive.unread)}). Save them as `edge_index`, of shape "
            "(2, edges), or save an adjacency matrix with scipy.sparse.save_npz."
        )
    ends = archive.array(name)
    check_size(0, ends.size // 2)
    if ends.ndim != 2 or 2 not in ends.shape or not ends.size:
        raise _misshapen(name, ends, "the shape (2, edges), and at least one edge")
    ends = _integers(name, ends)
    if archive.find("num_nodes"):
        given = archive.integers("num_nodes")
        if given.size != 1:
            raise _misshapen("num_nodes", given, "one number")
        nodes = int(given.item())
    elif features is not None:
        nodes = len(features)
    elif labels := archive.find(*_LABELS):
        nodes = len(np.atleast_1d(archive.array(labels)))
    else:
        nodes = max(1, int(ends.max()) + 1)
    _below(name, ends, nodes)
    by_rows = ends.shape[1] != 2 or (ends.shape[0] == 2 and name == "edge_index")
    return undirected(nodes, *(ends if by_rows else ends.T))


def _with_labels(graph: Graph, archive: _Archive) -> Graph:
    name = archive.find(*_LABELS)
    if not name:
        return graph
    given = archive.array(name)
    if given.ndim not in (1, 2) or len(given) != graph.nodes or not given.size:
        raise _misshapen(name, given, f"a class for each of the {graph.nodes:,} nodes")
    if given.dtype.kind == "f":  # NaN is how OGB and pandas say that a node has no label
        given = np.where(np.isnan(given), 0 if given.size > graph.nodes else -1, given)
    if given.size > graph.nodes:
        if not np.isin(_finite(name, given), (0, 1)).all() or (given.sum(axis=1) > 1).any():
            raise _misshapen(name, given, "one class a node: several labels a node are not supported")
        given = np.where(given.any(axis=1), given.argmax(axis=1), -1)
    given = given.ravel()
    codes = _text_codes(given) if given.dtype.kind in "SU" else _integers(name, given)
    used = distinct(codes[codes >= 0])
    if not 2 <= len(used) <= MOST_CLASSES:
        raise InputError(f"'{name}' has {counted(len(used), 'different label')}. Use from 2 to {MOST_CLASSES:,}.")
    graph = replace(graph, labels=np.where(codes < 0, -1, np.searchsorted(used, codes)), classes=len(used))
    if used[-1] >= len(used):
        graph = graph.noting(f"The graph's {len(used):,} classes were renumbered from 0, in their order.")
    if unlabelled := np.count_nonzero(codes < 0):
        graph = graph.noting(f"The graph has {counted(int(unlabelled), 'node')} with no label.")
    return graph


def _text_codes(labels: NDArray[Any]) -> Ids:
    """NumPy turns a NaN among texts into 'nan'."""
    is_labelled = ~np.isin(labels, np.array(["", "nan"], labels.dtype.kind))
    codes = np.full(len(labels), -1, np.int64)
    codes[is_labelled] = np.unique(labels[is_labelled], return_inverse=True)[1]
    return codes


def _with_split(graph: Graph, archive: _Archive) -> Graph:
    notes: list[str] = []
    train, test = _selected(graph, archive, "train", notes), _selected(graph, archive, "test", notes)
    if train is None and test is None:
        return graph
    graph = graph.noting(*notes[:1])
    if train is None or test is None:
        rest = np.ones(graph.nodes, bool) if graph.labels is None else graph.labels >= 0
        for taken in train, test, _selected(graph, archive, "val", []), _selected(graph, archive, "valid", []):
            if taken is not None:
                rest[taken] = False
        lacking = "training" if train is None else "test"
        if not rest.any():
            remedy = "Save both `train_mask` and `test_mask`, or neither."
            raise InputError(f"its split leaves no {lacking} nodes. {remedy}")
        graph = graph.noting(f"The graph names no {lacking} nodes, so they are those that its split leaves over.")
        train, test = (np.flatnonzero(rest) if ids is None else ids for ids in (train, test))
    shared = np.intersect1d(train, test, assume_unique=True)
    if shared.size:
        raise InputError(f"node {shared[0]} is both a training node and a test node. Keep the two sets apart.")
    return replace(graph, split=(train, test))


def _selected(graph: Graph, archive: _Archive, use: str, notes: list[str]) -> Ids | None:
    """The nodes of a mask, or of a list of ids."""
    if name := archive.find(f"{use}_mask", f"mask_{use}"):
        mask = _finite(name, archive.array(name))
        if mask.ndim not in (1, 2) or len(mask) != graph.nodes or not mask.size:
            raise _misshapen(name, mask, f"one truth value for each of the {graph.nodes:,} nodes")
        _refuse(name, mask, (mask != 0) & (mask != 1), f"Use true and false, or save ids as '{use}_idx'.")
        if mask.size > graph.nodes:
            notes.append(f"The graph's masks hold {mask.shape[1]:,} splits, a column each. The first is used.")
        ids: Ids = np.flatnonzero(mask.reshape(graph.nodes, -1)[:, 0])
    elif name := archive.find(f"{use}_idx", f"idx_{use}"):
        if archive.array(name).dtype == bool:
            raise InputError(f"'{name}' holds truth values, not ids. Save it as '{use}_mask'.")
        ids = distinct(archive.ids(name, graph.nodes))
    else:
        return None
    if use in ("train", "test"):
        if not ids.size:
            raise InputError(f"'{name}' selects no node. Select some, or leave it out.")
        unlabelled = ids[:0] if graph.labels is None else ids[graph.labels[ids] < 0]
        if unlabelled.size:
            raise InputError(f"'{name}' selects node {unlabelled[0]}, which has no label. Label it, or leave it out.")
    return ids
