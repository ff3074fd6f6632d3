"""The command line: help, units and mistakes."""

import re

import pytest


def test_help_lists_commands_and_their_options(perf):
    assert "pingpong" in perf.start("--help").result()
    assert "--parallel N" in perf.start("stream", "--help").result()
    assert re.match(r"gpunet-perf \d+\.\d+", perf.start("--version").result())


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("flood", 'no command "flood"'),
        ("stream", "HOST is missing"),
        ("stream 127.0.0.1 extra", '"extra"'),
        ("stream 127.0.0.1 --colour", "unknown option --colour"),
        ("stream 127.0.0.1 --port 65536", "from 1 to 65535"),
        ("stream 127.0.0.1 --time -1", "--time"),
        ("stream 127.0.0.1 --time nan", "--time"),
        ("stream 127.0.0.1 --parallel 1.5", "whole number"),
        ("stream 127.0.0.1 --parallel 15e-1", "whole number"),
        ("stream 127.0.0.1 --size 4Q", "64K"),
        ("stream 127.0.0.1 --size 1e30", "64 GiB"),
        ("stream 127.0.0.1 --interval 1ms", "at least 5ms"),
        ("stream 127.0.0.1:5301", "--port"),
        ("stream [::1]:5301", "--port"),
        ("pingpong 127.0.0.1 --device tpu", "cpu or cuda"),
        ("stream 127.0.0.1 --input /", "Is a directory"),
        ("stream 127.0.0.1 --input /missing/\udcff", "No such file"),
        ("serve --output /missing/file", "cannot write /missing/file"),
        ("serve --output /", "Is a directory"),
    ],
)
def test_a_mistake_gives_one_json_object_with_its_cause(perf, arguments, text):
    assert text in perf.start(*arguments.split(), "--json").error()


def test_an_error_without_json_goes_to_standard_error(perf):
    process = perf.start("stream", "127.0.0.1", "--time")
    assert process.communicate() == ("", "gpunet-perf: --time needs a value\n")
    assert process.returncode == 1


def test_a_bad_setting_is_named(perf):
    perf.environment["GPUNET_LB"] = "fastest"
    assert "GPUNET_LB=fastest" in perf.start("serve", "-B", "127.0.0.1", "-p", 0, "--json").error()


def test_cuda_without_a_gpu_names_the_remedy(perf):
    perf.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert "--device cpu" in perf.start("stream", "127.0.0.1", "--device", "cuda", "--json").error()


def test_sizes_take_suffixes(perf):
    server = perf.serve()
    for text, size in [("0", 0), ("2k", 2048), ("1.5KiB", 1536), ("1M", 1 << 20)]:
        assert perf.client("pingpong", server, "-l", text, "-t", "5ms").result()["size"] == size
