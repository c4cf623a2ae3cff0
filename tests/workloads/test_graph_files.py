"""The readers of graphs, against networkx, SciPy and published counts."""

import gzip
import io
import pickle
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from harness import ROOT

from trainbed.core.errors import InputError
from trainbed.workloads.gnn import edge_list, files
from trainbed.workloads.gnn.files import read_graph

DATA = ROOT.parent / "shared/data/graphs"
PAIRS = np.random.default_rng(3).integers(25, size=(90, 2))
TRIANGLE = np.array([[0, 1, 2], [1, 2, 0]])


@pytest.fixture
def read(tmp_path):
    def read(content=None, **arrays):
        path = tmp_path / "graph.npz"  # the name says nothing of the format
        if content is None:
            np.savez_compressed(path, **arrays)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(path)

    return read


def assert_same(graph, pairs, nodes=None):
    wanted = nx.Graph(list(map(tuple, pairs)))
    wanted.add_nodes_from(range(nodes or 0))
    wanted.remove_edges_from(list(nx.selfloop_edges(wanted)))
    matrix = nx.to_scipy_sparse_array(wanted, sorted(wanted)).sorted_indices()
    assert graph.indptr.tolist() == matrix.indptr.tolist()
    assert graph.indices.tolist() == matrix.indices.tolist()


def lines(form, pairs=PAIRS):
    return "".join(form.format(*pair, n=n) + "\n" for n, pair in enumerate(pairs.tolist()))


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


FORMS = {
    "snap": "# Directed graph\n# FromNodeId\tToNodeId\n" + lines("{}\t{}"),
    "konect": "% sym\n" + lines("{} {}  1 1246255{n}"),
    "matrix market": "%%MatrixMarket matrix coordinate pattern general\n% c\n99 99 90\n" + lines("{} {}", PAIRS + 1),
    "bare csv": lines("{},{}").rstrip(),
    "weights": lines("{}, {}, 0.5"),
    "decimal commas": "Von;Nach;Gewicht\n" + lines("{};{};0,5"),
    "spaces and decimal commas": lines("{} {} 0,5"),
    "columns by name": "Weight,Target,Id,Source\n" + lines("2,{1},{n},{0}"),
    "title and empty rows": "Links,,\n,,\nsrc,dst,\n" + lines("{},{},\n,,"),
    "two files joined": "from,to\n" + lines("{},{}", PAIRS[:40]) + "from,to\n" + lines("{},{}", PAIRS[40:]),
    "pandas": pd.DataFrame(PAIRS).to_csv(),
    "r": '"V1" "V2"\n' + "".join(f'"{n}" {a} {b}\n' for n, (a, b) in enumerate(PAIRS, 1)),
    "savetxt": saved(np.savetxt, PAIRS),
    "networkx": lines("{} {} {{'weight': 2, 'kind': 'a b'}}", PAIRS[:9]) + lines("{} {} {{}}", PAIRS[9:]),
    "comments after": lines("{} {}  # seen, twice"),
    "some weights": lines("{} {} 0.5", PAIRS[:9]) + lines("{} {}", PAIRS[9:]),
    "sparse ids": lines("{}\t{}", PAIRS * 7 + 2**60),
    "sparse ids in uneven rows": lines("{},{},", PAIRS[:9] * 7 + 2**60) + lines("{},{}", PAIRS[9:] * 7 + 2**60),
    "ids over 64 bits": lines("99999999999999999999{:02},99999999999999999999{:02}"),
    "names": lines('"Doe, J{:02}" ,"Doe, J{:02}"'),
    "names with spaces": "who\twhom\tweight\n" + lines("Zoë {:02}\tZoe\u0308 {:02}\t1"),
    "bom and crlf": ("source,target\n" + lines("{},{}")).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lines("{}\t{}").encode("utf-16"),
    "gzip": gzip.compress(lines("{} {}").encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_edge_list_gives_the_same_graph(read, form):
    assert_same(read(FORMS[form]), PAIRS)


def test_an_id_with_three_zero_decimals_is_the_same_node(read):
    assert_same(read("1.000 2.000\n2 5\n"), [(0, 1), (1, 2)])


def test_it_says_what_it_changed(read):
    graph = read("0 1 5\n1 0 5\n1 2 5\n1 2 5\n#x 1\n2 2 5\n3 3 5\n")
    assert graph.notes[0] == (
        "The graph was made undirected (1 edge ran one way only) and cleared of 2 self-loops and 1 repeated edge."
    )
    assert "1 line skipped as a comment" in graph.notes[1] and "Weights" in graph.notes[2]
    assert read("0 1\n1 0\n").notes == ()
    assert "'left,right', was read as an edge" in read("left,right\nAnn,Bob\nBob,Cy\n").notes[1]
    assert "'u,v', was read as an edge" in read("u,v\numa,vic\nvic,lou\n").notes[1]
    assert "was read as an edge" not in " ".join(read("u,v\nv,vic\n").notes)


def test_names_that_pandas_would_take_for_missing_are_names(read):
    assert_same(read("NA,null\nnull,None\n"), [("NA", "null"), ("null", "None")])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "no edges"),
        ("source,target\n", "no edge between"),
        ("# c\n0 1\n\n2\n", "line 4: '2' lacks"),
        ("source,target\n0,1\n,2\n", "line 3: ',2' lacks"),
        ("0 1\n1 2 3\n", "line 2: '1 2 3' has more"),
        ("0 1\n1 2 3 4 5\n", "line 2: .* has more"),
        ("0 1 0 0 1\n1 0 0 1 1\n", "line 1: .* not two nodes and a weight"),
        ("ann knows bob\nbob knows cy\n", "line 1: .* not two nodes and a weight"),
        ("0,1\n2,3\n4,NaN\n", "line 3: .* 'NaN', where the others are numbers"),
        ("#N/A,1\n2,3\n4,5\n", "line 1: .* '#N/A'"),
        ('a,b\n"c,d\ne,f"\n', "line 2: .* quote"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "neither text nor"),
        (gzip.compress(b"0 1\n" * 99)[:-9], "cut short"),
        (pickle.dumps([(0, 1)]), "pickle"),
        (saved(np.save, TRIANGLE), "single array"),
        (saved(np.savez, edge_index=TRIANGLE)[:-30], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_place(read, content, complaint):
    with pytest.raises(InputError, match=f"graph.npz: .*{complaint}"):
        read(content)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipys_matrices(read, layout):
    values = np.arange(len(PAIRS)) % 4  # a stored zero is no edge
    matrix = sp.coo_array((values, tuple(PAIRS.T)), shape=(30, 30)).asformat(layout)
    assert_same(read(saved(sp.save_npz, matrix)), PAIRS[values > 0], 30)


def test_edge_index_with_features_labels_and_masks(read):
    x, nodes = np.random.default_rng(0).random((27, 3)), np.arange(27)
    y = np.where(nodes == 26, -1, nodes % 2 * 4 + 1)
    graph = read(edge_index=PAIRS.T, x=x, y=y[:, None], train_mask=nodes < 10, val_mask=(nodes >= 10) & (nodes < 20))
    assert_same(graph, PAIRS, 27)
    assert (graph.features == x.astype(np.float32)).all()
    assert graph.classes == 2 and graph.labels.tolist() == [0, 1] * 13 + [-1]
    assert [ids.tolist() for ids in graph.split] == [list(range(10)), list(range(20, 26))]
    assert_same(read(edges=PAIRS.astype(np.uint8)), PAIRS)
    assert read(edge_index=TRIANGLE, y=np.eye(3)[[2, 0, 1]]).labels.tolist() == [2, 0, 1]


def test_of_several_splits_the_first_is_used(read):
    turns = (np.arange(27)[:, None] + np.arange(10)) % 3
    graph = read(edge_index=PAIRS.T, num_nodes=27, train_mask=turns == 0, val_mask=turns == 1)
    assert [ids.tolist() for ids in graph.split] == [list(range(0, 27, 3)), list(range(2, 27, 3))]
    assert any("10 splits" in note for note in graph.notes)


@pytest.mark.parametrize(
    "y",
    [[3, np.nan, 5], [[3], [np.nan], [5]], [[1, 0], [np.nan, np.nan], [0, 1]], ["a", np.nan, "z"], [b"a", b"", b"z"]],
)
def test_nan_is_no_label(read, y):
    graph = read(edge_index=TRIANGLE, y=y)
    assert (graph.labels.tolist(), graph.classes) == ([0, -1, 1], 2)


CSR = {"adj_shape": [3, 3], "adj_data": [1, 1], "adj_indices": [1, 2], "adj_indptr": [0, 1, 2, 2]}


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"x": [[0.0], [np.nan], [1.0]]}, r"x\[1, 0\] is nan"),
        ({"x": [[0.0], [1e300], [1.0]]}, "too large for 32 bits"),
        ({"x": np.ones((2, 4))}, r"edge_index\[0, 2\] is 2. That is out of range"),
        ({"edge_index": -TRIANGLE}, r"edge_index\[0, 1\] is -1"),
        ({"edge_index": TRIANGLE / 2}, "is 0.5. Use whole numbers"),
        ({"edge_index": TRIANGLE * 10**12}, "the limit is 10,000,000"),
        ({"edge_index": np.ones((3, 3), int)}, "has the shape"),
        ({"y": [1, 1, 1]}, "1 different label"),
        ({"y": np.ones((3, 2))}, "several labels"),
        ({"train_mask": [0, 2, 1]}, "save ids as 'train_idx'"),
        ({"train_idx": [0, 1], "test_idx": [1]}, "node 1 is both"),
        ({"y": [0, 1, -1], "train_idx": [2]}, "node 2, which has no label"),
        (CSR | {"adj_indices": [1, 3]}, r"adj_indices\[1\] is 3"),
        (CSR | {"adj_indptr": [0, 9, 1, 2]}, "does not rise"),
        (CSR | {"adj_data": [1, np.nan]}, r"adj_data\[1\] is nan"),
        (CSR | {"adj_shape": [3, 4]}, "3 by 4"),
        (CSR | {"attr_matrix": np.ones((2, 2))}, "features for 2 nodes, of 3"),
    ],
)
def test_bad_arrays_are_refused(read, arrays, complaint):
    with pytest.raises(InputError, match=complaint):
        read(**{"edge_index": TRIANGLE} | arrays)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_never_runs(read, tmp_path):
    objects = np.array([Touches(mark := tmp_path / "ran")] * 3)
    with pytest.raises(InputError, match="'y' holds pickled objects"):
        read(edge_index=TRIANGLE, y=objects)
    assert "not used: 'metadata'" in read(edge_index=TRIANGLE, metadata=objects).notes[-1]
    assert not mark.exists()
    np.load(tmp_path / "graph.npz", allow_pickle=True)["metadata"]
    assert mark.exists()


@pytest.mark.parametrize("edges", [10**10, 10**30, -1])
def test_a_header_that_promises_what_is_not_there_is_refused(read, edges):
    header = saved(np.lib.format.write_array_header_1_0, {"descr": "<i8", "fortran_order": False, "shape": (2, edges)})
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("edge_index.npy", header)
    with pytest.raises(InputError, match="'edge_index' is missing, damaged or cut short"):
        read(file.getvalue())


def test_what_would_unpack_to_too_much_is_refused_unread(read, monkeypatch):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("edge_index.npy", "not an array")
        archive.getinfo("edge_index.npy").file_size = 160 * 10**9
    with pytest.raises(InputError, match="unpacks to 160 GB, and the limit is 2 GB"):
        read(file.getvalue())
    monkeypatch.setattr(files, "MOST_TEXT_BYTES", 1000)
    with pytest.raises(InputError, match="the limit"):
        read(gzip.compress(b"0 1\n" * 251))


@pytest.mark.skipif(not DATA.is_dir(), reason="Cora and CiteSeer are not in ../shared/data/graphs")
@pytest.mark.parametrize(
    ("name", "counts"), [("cora", (2708, 5278, 1433, 7, 0, 78)), ("citeseer", (3312, 4536, 3703, 6, 124, 438))]
)
def test_the_published_counts_of_citation_graphs(name, counts):
    graph, raw = read_graph(DATA / f"{name}.npz"), np.load(DATA / f"{name}.npz")
    matrix = sp.csr_array((np.ones(len(graph.indices)), graph.indices, graph.indptr))
    loops, components = graph.details["self_loops_dropped"], sp.csgraph.connected_components(matrix)[0]
    assert (graph.nodes, graph.edges, graph.features.shape[1], graph.classes, loops, components) == counts
    features = sp.csr_array((raw["attr_data"], raw["attr_indices"], raw["attr_indptr"]), raw["attr_shape"])
    assert (graph.features == features.toarray()).all() and (graph.labels == raw["labels"]).all()


@pytest.mark.parametrize("form", ["{} {}", "n{} n{}"])
def test_reading_stops_at_the_first_edge_past_the_limit(read, monkeypatch, form):
    monkeypatch.setattr(edge_list, "MOST_EDGES", 40)
    monkeypatch.setattr("trainbed.workloads.gnn.graph.MOST_EDGES", 40)
    with pytest.raises(InputError, match="it has 41 edges, and the limit is 40"):
        read(lines(form))


@pytest.mark.parametrize("mark", ",. ")
def test_ids_with_thousands_marks_are_numbers(read, mark):
    assert_same(read("".join(f"{a * 450:_}\t{b * 450:_}\n" for a, b in PAIRS).replace("_", mark)), PAIRS)


def test_names_that_differ_only_in_case_get_a_note(read):
    graph = read("ann bob\nBob cy\ncy ann\n")
    assert graph.nodes == 4
    assert any("1 name that only letter case tells from another" in note for note in graph.notes)


def test_ids_with_a_fraction_are_never_rounded_into_one_node(read):
    assert_same(read("1.5 1.25\n1.25 2\n"), [(1.5, 1.25), (1.25, 2)])
