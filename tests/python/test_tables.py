"""gpunet.Table with NumPy arrays and tensors, and the files that it loads."""

import contextlib
import json
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from ranks import DEVICE, die, in_group, isolated

import gpunet
from gpunet import Table

ROWS = np.arange(101 * 7, dtype=np.float32).reshape(101, 7) % 113


def own_part(array, group):
    return np.array_split(array, group.size)[group.rank]


def write_safetensors(path, **tensors):
    names = {"float32": "F32", "float64": "F64", "bfloat16": "BF16", "int64": "I64"}
    header, data = {}, b""
    for name, tensor in tensors.items():
        raw = tensor.contiguous().view(torch.uint8).numpy().tobytes()
        dtype = names[str(tensor.dtype).removeprefix("torch.")]
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


@in_group(2)
def test_a_table_is_indexed_like_an_array(group):
    with Table.create(group, "t", own_part(ROWS, group)) as table:
        assert (len(table), table.shape, table.dtype) == (101, (101, 7), "float32")
        strided = np.arange(100)[::-3]
        grid = np.array([[1, 99], [99, 0]], dtype=">u2")
        for ids in (
            5,
            np.int32(100),
            [3, 97, 3],
            [],
            strided,
            strided.copy(),
            grid,
            slice(40, 70, 2),
            range(9),
        ):
            assert isinstance(table[ids], np.ndarray)
            np.testing.assert_array_equal(table[ids], ROWS[ids], strict=True)
        ids = torch.tensor([[100, 2]], dtype=torch.int32, device=DEVICE)
        assert table[ids].equal(torch.tensor(ROWS, device=DEVICE)[ids.long()])
        assert table.fetch([4], device=DEVICE).device.type == DEVICE
        out = np.zeros((2, 7), np.float32)
        assert table.fetch([60, 1], out=out) is out and (out == ROWS[[60, 1]]).all()
        assert table.owners([0, 100, 101]).tolist() == [0, 1, -1]
        assert table.info.shard_rows == 51 - group.rank and table.info.rows_from_remote > 0
    with pytest.raises(gpunet.Error, match="closed"):
        table[0]


@in_group(2)
def test_bad_indices_are_named(group):
    with Table.create(group, "t", own_part(ROWS, group)) as table:
        for id in (-1, 101):
            with pytest.raises(gpunet.UnknownId, match=f"table 't': there is no id {id}"):
                table[torch.tensor([0, id], device=DEVICE)]
            with pytest.raises(IndexError):
                table.prefetch([id]).result()
        for ids in ([1.5], np.ones(101, bool), "x", (1, 2)):
            with pytest.raises(TypeError):
                table[ids]
        with pytest.raises(ValueError, match="needs 7 of float32"):
            table.fetch([1], out=np.zeros(7))
        with pytest.raises(ValueError, match=r"need \(2, 7\)"):
            table[[1, 2]] = np.zeros((3, 7))
        assert (table[:] == ROWS).all()
    with pytest.raises(TypeError, match="no option 'cache'"):
        Table.create(group, "t", ROWS, cache=1)
    with pytest.raises(ValueError, match="3 ids for 101 rows"):
        Table.create(group, "t", ROWS, ids=[1, 2, 3])


@in_group(2)
def test_updates_prefetches_and_pooling_match_pytorch(group):
    ids = torch.arange(101) * 2**40 - 2**45
    weights = torch.tensor(ROWS, dtype=torch.bfloat16)
    own = slice(group.rank, None, 2)
    with Table.create(group, "t", weights[own], ids=ids[own], cache_bytes=1 << 20) as table:
        table.warm(torch.ones(101), ids=ids)
        group.barrier()
        table.add(ids[:50].to(DEVICE), torch.ones(7, device=DEVICE))
        table.set(ids[60 + group.rank], 5, wait=False).wait()
        weights[:50] += 2
        weights[60:62] = 5
        group.barrier()
        requests = [table.prefetch(part.to(DEVICE)) for part in ids.split(10)]
        assert torch.cat([request.result() for request in requests]).cpu().equal(weights)
        places, offsets = torch.arange(99, 0, -3), torch.tensor([0, 4, 4, 20])
        for mode in ("sum", "mean"):
            expected = torch.nn.functional.embedding_bag(
                places, weights.float(), offsets, mode=mode
            )
            torch.testing.assert_close(table.pool(ids[places], offsets, mode), expected)
        assert table.pool(ids[:6].view(2, 3)).equal(weights[:6].float().view(2, 3, 7).sum(1))


@pytest.mark.skipif(DEVICE != "cuda", reason="needs GPUNET_TEST_DEVICE=cuda")
@in_group(2)
def test_a_fetch_is_ordered_on_a_stream(group):
    with Table.create(group, "t", own_part(ROWS, group), gpu_bytes=1 << 20) as table:
        ids = torch.randint(101, (1000,), device="cuda")
        rows = table.prefetch(ids, stream=torch.cuda.current_stream()).rows
        assert (rows + 1).cpu().equal(torch.tensor(ROWS)[ids.cpu()] + 1)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs GPUNET_TEST_DEVICE=cuda")
@in_group(2)
def test_a_side_stream_does_not_depend_on_the_busy_current_one(group):
    with Table.create(group, "t", own_part(ROWS, group)) as table:
        ids = torch.randint(101, (1000,), dtype=torch.int32, device="cuda")
        side = torch.cuda.Stream()
        table.prefetch(ids.flip(0), stream=torch.cuda.current_stream()).wait()
        torch.cuda._sleep(1 << 28)
        rows = table.prefetch(ids, stream=side).result()
        assert rows.cpu().equal(torch.tensor(ROWS)[ids.cpu().long()])


def test_arrays_are_converted_and_allocated_on_the_operations_stream(monkeypatch):
    current, seen = [None], []

    @contextlib.contextmanager
    def make_current(stream):
        current.append(stream)
        yield
        current.pop()

    def spy_on(name):
        function = getattr(gpunet.table, name)
        monkeypatch.setattr(
            gpunet.table, name, lambda *given: seen.append(current[-1]) or function(*given)
        )

    with Table.create(None, "t", ROWS) as table:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "stream", make_current)
        monkeypatch.setattr(torch.cuda, "ExternalStream", hex)
        monkeypatch.setattr(Table, "_run", lambda *_: None)
        for name in ("integers", "empty_like", "converted_rows"):
            spy_on(name)
        table.prefetch([1], stream=0x70)
        table.pool([1], [0], stream=0x70)
        table.set([1], 0, stream=0x70)
        table.add([1], 0, stream=0x70)
    assert seen == ["0x70"] * 9


def test_a_value_that_int8_cannot_hold_is_refused():
    with pytest.raises(ValueError, match=r"int8 cannot hold the value 0\.5"):
        Table.create(None, "t", [[1, 0.5]], dtype="int8")
    with Table.create(None, "t", [[1.0, -128.0]], dtype="int8") as table:
        for rows in (300, torch.tensor([1, 200], dtype=torch.uint8)):
            with pytest.raises(ValueError, match=r"int8 cannot hold the value [23]00"):
                table[0] = rows
        table.add(0, [2, 127])
        assert table[0].tolist() == [3, -1]


@in_group(3)
def test_npy_files_load_in_any_order_and_type(group, tmp_path):
    kept = {"<f4": "float32", ">f2": "float16", "i1": "int8"}
    for number, dtype in enumerate((*kept, ">f4", "<f8", "u1", "<i4", ">i8", "?")):
        for order in "CF":
            path, values = tmp_path / f"{number}{order}.npy", ROWS.astype(dtype, order=order)
            if group.rank == 0:
                np.save(path, values)
            group.barrier()
            partition = "hash" if number % 2 else "range"
            with Table.load(group, "t", path, partition=partition) as table:
                assert table.dtype == kept.get(dtype, "float32")
                assert (table[:] == values).all()


@isolated
def test_axes_after_the_first_are_flattened_in_either_order(tmp_path):
    values = np.arange(5 * 2 * 3 * 4, dtype=np.float32).reshape(5, 2, 3, 4)
    for order in "CF":
        np.save(tmp_path / "t.npy", values.copy(order))
        with Table.load(None, "t", tmp_path / "t.npy") as table:
            assert (table[:] == values.reshape(5, -1)).all()


@in_group(2)
def test_a_saved_table_takes_the_owners_that_it_was_made_with(group, tmp_path):
    owners, path = np.arange(101) // 7 % 2, tmp_path / "saved"
    with Table.create(group, "t", own_part(ROWS, group), owners=own_part(owners, group)) as table:
        table.save(path)
    with Table.load(group, "t", path, owners=owners) as table:
        assert (table.owners(np.arange(101)) == owners).all() and (table[:] == ROWS).all()
    with pytest.raises(gpunet.Error, match="only one of ranks 0 and 1 gives owners"):
        Table.load(group, "t", path, owners=owners if group.rank else None)


def bytes_read():
    with open("/proc/thread-self/io") as counters:
        return int(counters.readline().split()[1])


@in_group(4)
def test_each_rank_reads_only_its_share(group, tmp_path):
    values = np.ones((40_000, 32), np.float32)
    if group.rank == 0:
        np.save(tmp_path / "C.npy", values)
        np.save(tmp_path / "F.npy", np.asfortranarray(values))
    group.barrier()
    for name in ("C.npy", "F.npy", "saved"):
        before = bytes_read()
        with Table.load(group, "t", tmp_path / name, partition="hash") as table:
            assert 1 <= (bytes_read() - before) / (values.nbytes / 4) < 1.35
            table.save(tmp_path / "saved")


@in_group(2)
def test_safetensors_ids_owners_and_conversion(group, tmp_path):
    path, hashes = tmp_path / "model.safetensors", np.arange(101, dtype=np.uint64) + 2**63
    weights = torch.tensor(ROWS, dtype=torch.bfloat16)
    if group.rank == 0:
        write_safetensors(path, weight=weights, keys=torch.arange(101) * 3)
        np.save(tmp_path / "ids.npy", hashes)
    group.barrier()
    with Table.load(group, "t", path, tensor="weight", ids_tensor="keys") as table:
        assert table[torch.tensor([300, 3])].equal(weights[[100, 1]])
        table.save(tmp_path / "saved")
    with Table.load(group, "t", tmp_path / "saved", dtype=np.float16) as table:
        np.testing.assert_array_equal(table[300], ROWS[100].astype(np.float16), strict=True)
    owners = np.arange(101) // 7 % 2
    options = {"ids_path": tmp_path / "ids.npy", "owners": owners, "dtype": torch.int8}
    with Table.load(group, "t", path, tensor="weight", **options) as table:
        assert (table.owners(hashes) == owners).all() and (table[hashes] == ROWS).all()
    with pytest.raises(gpunet.Error, match="holds 2 tensors"):
        Table.load(group, "t", path)


@isolated
def test_bad_files_are_refused_by_name(tmp_path):
    def refused(name, cause, **options):
        with pytest.raises(gpunet.Error, match=f"{name}.*{cause}"):
            Table.load(None, "t", tmp_path / name, **options)

    with pytest.raises(FileNotFoundError, match="absent"):
        Table.load(None, "t", tmp_path / "absent.npy")
    np.save(tmp_path / "good.npy", ROWS + 0.5)
    (tmp_path / "short.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:-1])
    refused("short.npy", "cut short")
    write_safetensors(tmp_path / "whole", weight=torch.ones(9, 9))
    (tmp_path / "short.safetensors").write_bytes((tmp_path / "whole").read_bytes()[:-1])
    refused("short.safetensors", "cut short")
    for name, values, cause in (
        ("objects.npy", np.array([{}]), "objects"),
        ("complex.npy", ROWS * 1j, "not real numbers"),
        ("scalar.npy", np.float32(1), "one number"),
        ("narrow.npy", ROWS[:, :0], "no width"),
    ):
        np.save(tmp_path / name, values)
        refused(name, cause)
    refused("good.npy", "does not fit", dtype="int8")
    refused("good.npy", "has 101 rows", owners=[0])
    refused("good.npy", "has 101 by 7 ids", ids_path=tmp_path / "good.npy")
    refused("good.npy", 'no tensor "weight"', tensor="weight")
    refused("good.npy", 'no tensor "keys"', ids_tensor="keys")
    refused("absent.npy", "No such file")


@in_group(2, killed=[1])
def test_a_dead_owner_raises_a_connection_error(group):
    table = Table.create(group, "t", own_part(ROWS, group))
    group.barrier()
    if group.rank == 1:
        time.sleep(0.1)
        die()
    with pytest.raises(gpunet.ConnectionFailed, match="rank 1"):
        while True:
            table[100]
    assert (table[0] == ROWS[0]).all()
    table.close()


def test_a_program_may_end_without_closing_its_tables():
    program = (
        "import gpunet; print(gpunet.Table.create(None, 't', [[1, 2]]).prefetch([0]).result())"
    )
    settings = {"cwd": gpunet.__path__[0] + "/..", "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, "-c", program], timeout=60, check=True, **settings)
    assert (result.stdout, result.stderr) == ("[[1. 2.]]\n", "")
