"""Each form in which people have a graph gives the store that the clean files give."""

import gzip
import io
import pickle
import subprocess
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from graphs import TOOL, Store, gnn

NODES = 12
random = np.random.default_rng(1)
PAIRS = {(a, b) for a, b in random.integers(NODES, size=(40, 2)).tolist() if a != b}
EDGES = sorted(PAIRS | {(0, 1), (3, NODES - 1)})
X = (random.integers(-999, 999, size=(NODES, 4)) * 2 + 1).astype(np.float32) / 8
Y = [2, 0, 1] * 4
E = np.array(EDGES)
A = scipy.sparse.coo_matrix((np.ones(len(E)), E.T), shape=(NODES, NODES))
ORDER = random.permutation(NODES).tolist()
SPARSE_IDS = [7 + 1000003 * i**3 for i in range(NODES)]
STRING_IDS = [f"user {chr(97 + i)}, \u00e9" for i in range(NODES)]
SHUFFLED = A.toarray()[np.ix_(ORDER, ORDER)]
NO_EDGE = np.argwhere(A.toarray() + np.eye(NODES) == 0)[:1]
WITH_ZERO = scipy.sparse.coo_matrix((np.r_[A.data, 0], np.r_[E, NO_EDGE].T), shape=A.shape)
WORD_IDS = [f"n{i:02}" for i in range(NODES)]


def saved(function, *arrays, **keywords):
    file = io.BytesIO()
    function(file, *arrays, **keywords)
    return file.getvalue()


def lines(template, head="", end="\n", ids=range(NODES)):
    rows = (template.format(ids[a], ids[b], i, i + 1) for i, (a, b) in enumerate(EDGES))
    return head + end.join(rows) + end


def table(head="", separator=",", ids=None, labels=None, order=range(NODES)):
    def row(i):
        fields = [str(value) for value in X[i]]
        return separator.join([str(ids[i])] * bool(ids) + fields if ids else fields) + (
            f"{separator}{labels[i]}" if labels else ""
        )

    return head + "".join(row(i) + "\n" for i in order)


def grid(matrix, columns, rows=None, corner=""):
    """As pandas writes a frame, with `rows` for its index."""
    names = [[]] * len(matrix) if rows is None else [[row] for row in rows]
    cells = [[corner] * (rows is not None) + list(columns)]
    cells += [name + row for name, row in zip(names, matrix.tolist(), strict=True)]
    return "".join(",".join(map(str, line)) + "\n" for line in cells)


def csr_members(prefix, matrix):
    return {f"{prefix}_{k}": getattr(matrix, k) for k in ("data", "indices", "indptr", "shape")}


@pytest.fixture
def load(tmp_path):
    def run(*options, **files):
        files = {"edges": lines("{0} {1}"), "features": saved(np.save, X)} | files
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
            options += ("--" + name.replace("_", "-"), name)
        report = gnn("import", "--out", "store", *options, cwd=tmp_path)
        if "error" in report:
            assert not (tmp_path / "store").exists()
            return report["error"]
        return Store(tmp_path / "store")

    return run


def check(store, ids=range(NODES), labels=()):
    assert isinstance(store, Store), store
    assert store.ids == list(ids)
    assert store.edges == [(ids[a], ids[b]) for a, b in EDGES]
    assert np.array_equal(store.features, X)
    assert store.labels == list(labels)


EDGE_FORMS = {
    "commas": lines("{0},{1}"),
    "commas and spaces": lines(" {0} , {1} "),
    "tabs": lines("{0}\t{1}"),
    "aligned": lines("{0:5}\t\t{1}"),
    "semicolons": lines("{0};{1};0,5", "sep=;\nfrom;to;weight\n"),
    "header": lines("{0},{1}", "node_1,node_2\n"),
    "header with spaces": lines("{0}\t{1}", "source node\ttarget node\n"),
    "columns in another order": lines("0.5,{1},{0}", "Weight,Target,Source\n"),
    "a column of edge ids": lines("{2},{0},{1}", "id,a,b\n"),
    "pandas index": lines("{2},{0},{1}", ",0,1\n"),
    "pandas index, tabs": lines("{2}\t{0}\t{1}", "\tsrc\tdst\n"),
    "a source headed as an id": lines("{0},{1},1", "node,neighbour,weight\n"),
    "a source headed as an id, and a year": lines("{0},{1},3", "paper_id,cites,year\n"),
    "edge ids beside headed ids": lines("{2},{0},{1}", "id,user_id,friend_id\n"),
    "rising ids beside headed ids": lines("{3},{0},{1}", "order_id,user_id,item_id\n"),
    "two pandas indexes": lines("{2},{2},{0},{1}", ",Unnamed: 0,a,b\n"),
    "triples": lines("{0},1,{1}", "head,relation,tail\n"),
    "pandas over floats": lines("{0}.0,{1}.0,0.5", "0,1,2\n"),
    "pandas of edge_index": grid(E.T, range(len(E)), range(2)),
    "pandas of a matrix": grid(A.toarray(), range(NODES), range(NODES)),
    "NetworkX's matrix in pandas": grid(SHUFFLED, ORDER, ORDER),
    "R of a matrix": grid(A.toarray(), [f"V{i + 1}" for i in range(NODES)], range(1, NODES + 1)),
    "a stored zero": saved(scipy.sparse.save_npz, WITH_ZERO),
    "pandas index, spaces": lines("{2} {0} {1}", " src dst\n"),
    "R": lines('"{3}" {0} {1}', '"from" "to"\n'),
    "unnamed weight": lines("{0},{1},2.5", "src,dst\n"),
    "title": lines("{0},{1},", "Edges of the test graph,,\n,,\nsrc,dst,\n"),
    "SNAP": lines("{0}\t{1}", "# Directed graph\n# FromNodeId\tToNodeId\n"),
    "KONECT": lines("{0} {1} 1 946684800", "% asym unweighted\n"),
    "comments after": lines("{0} {1} # seen twice"),
    "comments after commas": lines("{0},{1} # seen, twice"),
    "quotes": lines('"{0}","{1}"', '"source","target"\n'),
    "single quotes": lines("'{0}' '{1}'"),
    "NetworkX": lines("{0} {1} {{'weight': 1.0, 'colour': 'red'}}"),
    "blank lines": lines("{0} {1}", "\n\n", "\n \n"),
    "CRLF and BOM": lines("{0},{1}", "\ufeff", "\r\n"),
    "CR": lines("{0},{1}", end="\r"),
    "no last line end": lines("{0},{1}")[:-1],
    "UTF-16": lines("{0}\t{1}", "src\tdst\r\n", "\r\n").encode("utf-16"),
    "joined files": lines("{0},{1}", "\ufeffsrc,dst\n") * 2,
    "repeats and self-loops": lines("{0} {1}\n{0} {0}\n{0} {1}"),
    "savetxt": saved(np.savetxt, E),
    "savetxt of edge_index": saved(np.savetxt, E.T, fmt="%d"),
    "savetxt of a matrix": saved(np.savetxt, A.toarray(), delimiter=","),
    "gzip": gzip.compress(lines("{0},{1}").encode()),
    "two gzips": gzip.compress(b"0 1\n") + gzip.compress(lines("{0} {1}").encode()),
    "npy rows": saved(np.save, E),
    "npy columns": saved(np.save, np.ascontiguousarray(E.T, ">i4")),
    "npy in Fortran order": saved(np.save, E.T.astype(np.uint8)),
    "npy with weights": saved(np.save, np.c_[E, np.full(len(E), 0.5)]),
    "npy matrix": saved(np.save, A.toarray().astype(bool)),
    "npy, gzipped": gzip.compress(saved(np.save, E)),
    "npz": saved(np.savez, E),
    "npz of PyG's": saved(np.savez_compressed, x=X, edge_index=E.T),
    "npz of DGL's": saved(np.savez, src=E[:, 0], dst=E[:, 1]),
    "npz with a pickle beside": saved(
        np.savez, names=np.array([{}]), **csr_members("adj", A.tocsr())
    ),
    **{form: saved(scipy.sparse.save_npz, A.asformat(form)) for form in ("csr", "csc", "coo")},
}


@pytest.mark.parametrize("form", EDGE_FORMS)
def test_a_form_of_edges_reads_like_the_clean_one(load, form):
    check(load(edges=EDGE_FORMS[form]))


@pytest.mark.parametrize("matrix", [A, A.toarray(), WITH_ZERO], ids=["coordinate", "array", "zero"])
def test_matrix_market_counts_from_one(load, matrix):
    check(load(edges=saved(scipy.io.mmwrite, matrix)), range(1, NODES + 1))
    check(load("--first-id=0", edges=saved(scipy.io.mmwrite, matrix)))


@pytest.mark.parametrize("dense", [False, True])
def test_a_symmetric_matrix_gives_both_directions(load, dense):
    matrix = (A + A.T).toarray() if dense else A + A.T
    store = load("--first-id=0", edges=saved(scipy.io.mmwrite, matrix, symmetry="symmetric"))
    assert store.edges == sorted({*EDGES, *((b, a) for a, b in EDGES)})
    assert store.edges == load("--undirected").edges


FEATURE_FORMS = {
    "f64": saved(np.save, X.astype(">f8")),
    "f16 in Fortran order": saved(np.save, np.asfortranarray(X, np.float16)),
    "npz": saved(np.savez_compressed, features=X, other=E),
    "csr": saved(scipy.sparse.save_npz, scipy.sparse.csr_matrix(X)),
    "csc": saved(scipy.sparse.save_npz, scipy.sparse.csc_matrix(X)),
    "attr members": saved(np.savez, **csr_members("attr", scipy.sparse.csr_matrix(X))),
    "text": table(),
    "savetxt": saved(np.savetxt, X),
    "header": table("age,height,weight,income\n"),
    "pandas": table("0,1,2,3\n"),
    "pandas index": table(",0,1,2,3\n", ids=range(NODES)),
    "pandas index beside ids": table(
        ",node_id,a,b,c,d\n", ids=[f"{ORDER.index(i)},{i}" for i in range(NODES)], order=ORDER
    ),
    "pandas index, ids and numbered columns": table(
        ",id,0,1,2,3\n", ids=[f"{ORDER.index(i)},{i}" for i in range(NODES)], order=ORDER
    ),
    "R's row names beside ids": table(
        "id a b c d\n", " ", ids=[f"{ORDER.index(i) + 1} {i}" for i in range(NODES)], order=ORDER
    ),
    "any word over the index": table("asin,0,1,2,3\n", ids=range(NODES), order=ORDER),
    "id over numbered columns": table("id,0,1,2,3\n", ids=range(NODES), order=ORDER),
    "R": table('"V1" "V2" "V3" "V4"\n', " ", ids=[f'"{i}"' for i in range(NODES)]),
    "ids with no header": table(separator="\t", ids=range(NODES), order=ORDER),
    "decimal commas": table("Features\n\na;b;c;d\n", ";").replace(".", ","),
    "decimal commas and tabs": table(separator="\t").replace(".", ",").replace("\n", "0\n"),
    "gzip": gzip.compress(table("\ufeff").replace("\n", "\r\n").encode()),
}


@pytest.mark.parametrize("form", FEATURE_FORMS)
def test_a_form_of_features_reads_like_the_clean_one(load, form):
    check(load(features=FEATURE_FORMS[form]))


@pytest.mark.parametrize("ids", [range(1, NODES + 1), SPARSE_IDS, WORD_IDS, STRING_IDS])
@pytest.mark.parametrize("head", ["", "from,to\n"])
def test_the_store_keeps_the_users_ids(load, ids, head):
    quoted = [f'"{name}"' for name in ids]
    edges = lines("{0},{1}", head, ids=quoted)
    check(load(edges=edges, features=table(ids=quoted, order=ORDER)), ids)
    check(load(edges=edges, node_ids="\n".join(quoted)), ids)
    check(load(edges=saved(np.save, np.array(ids)[E]), node_ids=saved(np.save, ids)), ids)


def test_rows_count_from_one_if_the_edges_do(load):
    check(load(edges=saved(np.save, E + 1)), range(1, NODES + 1))


def test_the_header_of_pandas_is_passed_over_or_else_pointed_out(load, tmp_path):
    ids = range(1, NODES + 1)
    check(load(edges=lines("{0},{1}", "0,1\n", ids=ids), features=table(ids=ids)), ids)
    assert (0, 1) not in load("--edge-header=yes", edges="0,1\n0,2\n").edges
    files = ("--edges", "edges", "--features", "features", "--out", "store")
    done = subprocess.run([TOOL, "import", *files], cwd=tmp_path, capture_output=True, check=True)
    assert b"edges line 1 is read as an edge" in done.stdout


def test_a_matrix_may_be_headed_by_string_ids(load):
    names = [WORD_IDS[i] for i in ORDER]
    features = table(ids=WORD_IDS)
    check(load(edges=grid(SHUFFLED, names, names), features=features), WORD_IDS)
    check(load("--edge-header=yes", edges=grid(SHUFFLED, names), features=features), WORD_IDS)


def test_a_matrix_beside_shuffled_ids_goes_by_what_the_user_says(load):
    files = {"features": saved(np.savez, x=X[ORDER], ids=ORDER)}
    assert "--matrix-by-id" in load(edges=saved(np.save, SHUFFLED), **files)
    check(load("--matrix-by-id=no", edges=saved(np.save, SHUFFLED), **files))
    check(load("--matrix-by-id=yes", edges=EDGE_FORMS["csr"], **files))


def test_labels_of_yes_and_no_are_no_header(load):
    labels = "".join(f"{i},{'yn'[i > 2]}\n" for i in range(NODES))
    check(load(labels=labels), labels=[1] * 3 + [0] * 9)


def test_a_matrix_goes_by_ids_that_count_the_rows_and_else_by_row(load):
    edges = saved(scipy.io.mmwrite, A)
    ids = range(1, NODES + 1)
    check(load(edges=edges, features=table(ids=ids, order=ORDER)), ids)
    check(load(edges=edges, features=table(ids=WORD_IDS)), WORD_IDS)


WORDS = [["ant", "bee fly", "cat"][label] for label in Y]
LABEL_FORMS = {
    "npy": {"labels": saved(np.save, Y)},
    "column of floats": {"labels": saved(np.save, np.array(Y, float)[:, None])},
    "one-hot": {"labels": saved(np.save, np.eye(3)[Y])},
    "strings": {"labels": saved(np.save, WORDS)},
    "text": {"labels": "\n".join(map(str, Y))},
    "words under a header": {"labels": "\n".join(["kind", *WORDS])},
    "one line": {"labels": " ".join(map(str, Y))},
    "with ids": {"labels": "id,label\n" + "".join(f"{i},{Y[i]}\n" for i in ORDER)},
    "pandas": {"labels": "\n".join(map(str, [0, *Y]))},
    "any header": {"labels": "paper,topic\n" + "".join(f"{i},{Y[i]}\n" for i in ORDER)},
    "two headers": {"labels": "a,b\nid,label\n" + "".join(f"{i},{Y[i]}\n" for i in ORDER)},
    "label first": {"labels": "label,id\n" + "".join(f"{Y[i]},{i}\n" for i in ORDER)},
    "pandas index beside ids": {"labels": grid(np.c_[range(NODES), Y][ORDER], ["id", "y"], Y)},
    "further columns": {
        "labels": "node,label,split\n" + "".join(f"{i},{Y[i]},test\n" for i in ORDER)
    },
    "y over numbered columns": {"features": table("0,1,2,3,y\n", labels=Y)},
    "in the features' npz": {"features": saved(np.savez, x=X, y=Y)},
    "headed column": {"features": table("id,a,b,c,d,class\n", ids=range(NODES), labels=Y)},
    "headed columns at the other ends": {
        "features": table("label,a,b,c,d,id\n", ids=Y, labels=range(NODES))
    },
    "Cora": {"features": table(separator="\t", ids=range(NODES), labels=WORDS, order=ORDER)},
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_a_form_of_labels_reads_like_the_clean_one(load, form):
    check(load(**LABEL_FORMS[form]), labels=Y)


def test_nodes_may_lack_a_label(load):
    check(load(labels="3,1\n5,NA\n6,\n7,-1\n"), labels=[-1] * 3 + [1] + [-1] * 8)


HOLD_OUT_FORMS = {
    "lines": "9\n2\n4\n2\n",
    "Windows": "\ufeffnode\r\n9\r\n\r\n2\r\n4",
    "one line": "9, 2, 4\n",
    "pandas": ",0\n0,9\n1,2\n2,4\n",
    "headed column": "split,node_id\ntest,9\ntest,2\ntest,4\n",
    "npy": saved(np.save, [9, 2, 4]),
    "mask of numbers": saved(np.savetxt, np.isin(range(NODES), [9, 2, 4])),
    "mask of words": "test\n" + "".join(f"{i in (9, 2, 4)}\n" for i in range(NODES)),
    "mask": saved(np.save, np.isin(range(NODES), [9, 2, 4])),
}


@pytest.mark.parametrize("form", HOLD_OUT_FORMS)
def test_held_out_nodes_follow_the_stored_ones_and_keep_their_edges(load, form):
    store = load(hold_out=HOLD_OUT_FORMS[form])
    assert (store.nodes, store.ids) == (9, [0, 1, 3, 5, 6, 7, 8, 10, 11, 2, 4, 9])
    assert store.edges == EDGES
    assert np.array_equal(store.features, X[store.ids])


AMBIGUOUS = {
    "edges line 2: the lowest id is 1": ({"edges": "2 3\n1 5\n"}, "--first-id=1"),
    "edges has the shape (2, 2)": (
        {"edges": saved(np.save, [[0, 1], [2, 3]])},
        "--edge-layout=rows",
    ),
    "edges line 1: each line could be an edge, or the two": (
        {"edges": "0 1 1 2\n1 0 2 1\n"},
        "--edge-layout=columns",
    ),
    "edges line 1: each line could be an edge, or a row": (
        {"edges": "0 1 0\n1 0 1\n0 1 0\n", "features": saved(np.save, X[:3])},
        "--edge-layout=matrix",
    ),
    "line 1: this could be a header": (
        {"features": "0,1\n0.5,2.5\n1.5,3.0\n", "edges": "0 1\n"},
        "--feature-header=yes",
    ),
    "features line 1: the last column": ({"features": table(labels=Y)}, "--label-column=yes"),
    "features line 1: the first column": (
        {"features": "5,7,2\n9,3,4\n2,8,8\n", "edges": "5 9\n"},
        "--id-column=yes",
    ),
    "features line 1: this could be a header": (
        {"features": "0,1,2\n0,1,1\n0,0,1\n", "edges": "0 1\n"},
        "--feature-header=yes",
    ),
    'edges line 2: "77" is not a row': ({"edges": "0 1\n1 77\n"}, "--drop-unknown"),
}


@pytest.mark.parametrize("message", AMBIGUOUS)
def test_an_ambiguous_file_names_the_option_that_settles_it(load, message):
    files, option = AMBIGUOUS[message]
    error = load(**files)
    assert message in error
    assert option.split("=")[0] in error
    assert isinstance(load(option, **files), Store)


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


MARKET = saved(scipy.io.mmwrite, A)
REFUSED = {
    "edges line 3: the target is missing": {"edges": "0,1\n1,2\n2\n3,4\n"},
    'edges line 2: "x" is not a row': {"edges": "0,1\nx,y\n"},
    'edges line 1: "0.5" is not a row': {"edges": "0.5,1\n"},
    'edges edge 1: "-1" is not a row': {"edges": saved(np.save, [[0, 1], [-1, 2], [3, 4]])},
    "edges line 2: node 12 is beyond": {"edges": "0 1\n2 12\n"},
    "edges line 3: there are 5 fields": {"edges": "0 1\n1 2\n2 3 4 5 6\n3 4\n"},
    "there is no edge": {"edges": "a b\nc d e f\n"},
    'has the id "zz"': {"edges": "n00 n01\nzz zz\n", "features": table(ids=WORD_IDS)},
    "edges is cut short: it has": {"edges": MARKET[: MARKET.rindex(b"\n", 0, -1)]},
    "a matrix of 3 by 3": {"edges": saved(scipy.io.mmwrite, scipy.sparse.eye(3))},
    "damaged gzip file": {"edges": EDGE_FORMS["gzip"][:-5]},
    "damaged or cut short": {"edges": EDGE_FORMS["npz"][:-30]},
    "edges:arr_0 is damaged": {"edges": EDGE_FORMS["npz"].replace(b"\3\0\0", b"\4\0\0", 5)},
    "write edges:MEMBER with one of p, q": {"edges": saved(np.savez, p=E, q=E)},
    "convert it with .tocsr()": {"edges": saved(scipy.sparse.save_npz, A.todia())},
    "lies outside the matrix": {
        "edges": saved(np.savez, **csr_members("adj", A.tocsr()) | {"adj_indices": E[:, 1] + 5})
    },
    "edges is a pickle": {"edges": pickle.dumps(EDGES, 2)},
    "features holds Python objects": {"features": saved(np.save, np.array([{}]))},
    "pickle from torch.save()": {"features": zipped("x/data.pkl", b"")},
    "features:ids holds Python objects": {
        "features": saved(np.savez, x=X[ORDER], ids=np.array(ORDER, object))
    },
    "features has no rows": {"features": saved(np.save, X[:0])},
    "features holds no features": {"features": ""},
    "features has 3 dimensions": {"features": saved(np.save, X.reshape(NODES, 2, 2))},
    "row 5, column 0 is NaN": {"features": saved(np.save, np.where(X[5, 0] == X, np.nan, X))},
    "features line 3: field 2 is missing": {"features": table().replace(str(X[2, 1]), "")},
    'features line 4: field 3 is "n/a"': {"features": table().replace(str(X[3, 2]), "n/a")},
    "features line 2: numbers have both": {"features": '"1,23",5\n7.5,2.5\n', "edges": "0 1\n"},
    'features line 3: field 1 is "#N/A"': {"features": table().replace(str(X[2, 0]), "#N/A")},
    'labels line 12: the label "l" is a word': {"labels": "2\n10\n" * 5 + "2\nl\n"},
    "edges is empty": {"edges": ""},
    'features line 13: "Total" ends the table': {
        "features": table(ids=range(NODES)) + "Total,1,2,3,4"
    },
    'features line 13: "TOTAL" ends the table': {"features": table(ids=WORD_IDS) + "TOTAL,1,2,3,4"},
    "features line 13: expected 4 fields": {"features": table() + "1.5,2.5\n"},
    'features line 13: the id "4" is in line 5 too': {
        "features": table(ids=range(NODES), order=[*range(NODES), 4])
    },
    "labels has 2 labels for 12 nodes": {"labels": "1\n2\n"},
    'the label "0.5" is not a class': {"labels": "0.5\n" * NODES},
    'hold_out line 2: "99" is not a row': {"hold_out": "1\n99\n"},
    "hold_out line 2: the file has several columns": {"hold_out": "1 2\n3 4\n"},
    "node_ids has 2 ids": {"node_ids": "a\nb\n"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_its_place_and_cause(load, message):
    assert message in load(**REFUSED[message])


def test_a_graph_may_have_no_edges(load):
    assert load(edges="source,target\n").edges == load(edges="# none").edges == []


@pytest.mark.parametrize(
    ("mark", "text"),
    [
        ("comma", 'id,a,b\n0,12,"56,375"\n1,"-1,234,567","5,439.5"\n'),
        ("comma", "0\t12\t56,375\n1\t-1,234,567\t5,439.5\n"),
        ("point", "id;a;b\n0;12;56.375\n1;-1.234.567;5.439,5\n"),
    ],
)
def test_thousands_are_not_taken_for_fractions(load, mark, text):
    options, files = ("--id-column=yes", "--label-column=no"), {"features": text, "edges": "0 1"}
    assert f'375" could separate thousands: add --thousands {mark}' in load(*options, **files)
    store = load(*options, f"--thousands={mark}", **files)
    assert store.features.tolist() == [[12, 56375], [-1234567, 5439.5]]


def test_three_decimals_are_a_fraction_if_another_number_or_the_user_says_so(load):
    for last, options in (("0,5", ()), ("2,500", ("--thousands=none",))):
        store = load(*options, features=f"1,125\t3,250\n{last}\t4,750\n", edges="0 1")
        assert store.features.tolist() == [[1.125, 3.25], [float(last.replace(",", ".")), 4.75]]


def test_a_line_of_units_does_not_replace_the_header(load):
    head = "id,a,b,c,d,label\n,-,kg,m,s,-\n"
    check(load(features=table(head, ids=range(NODES), labels=Y, order=ORDER)), labels=Y)


@pytest.mark.parametrize(
    ("option", "text", "notice"),
    [
        ("--hold-out", "", "list names no node"),
        ("--labels", "id,label\n", "list gives no node a label"),
        (
            "--labels",
            "0,cat\n1,dog\n2,Cat\n",
            '3: the label "Cat" is another class than "cat"',
        ),
    ],
)
def test_a_likely_slip_gets_a_notice(load, tmp_path, option, text, notice):
    load()
    (tmp_path / "list").write_text(text)
    command = [
        TOOL,
        "import",
        "--edges=edges",
        "--features=features",
        "-o",
        "store",
        option,
        "list",
    ]
    assert notice in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_an_empty_list_of_held_out_nodes_is_still_an_object(load, tmp_path):
    load()
    assert gnn("info", tmp_path / "store", "--held-out") == {"held_out_ids": []}
