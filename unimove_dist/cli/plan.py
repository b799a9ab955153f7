"""Estimate parameters, memory, traffic and step time for a config on a layout."""

import argparse
import json

lazy import torch

from unimove_dist.cli import arguments
lazy from unimove_dist.cli.tables import print_table
lazy from unimove_dist.config import load_config, parse_settings
lazy from unimove_dist.data.city import open_cities
lazy from unimove_dist.model.cost import Workload, workload_of
lazy from unimove_dist.parallel import rates
lazy from unimove_dist.parallel.deepspeed_file import EngineSetup, read_deepspeed_file
lazy from unimove_dist.parallel.plan import Hardware, plan
lazy from unimove_dist.parallel.world import has_bf16

_UNITS = {
    "parameters": (1e6, "M"),
    "memory": (1e9, "GB a rank"),
    "traffic": (1e6, "MB a rank a step"),
    "seconds": (1e-3, "ms a step"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model_and_engine(parser)
    parser.add_argument("--ranks", type=arguments.positive_int, default=1, metavar="N", help="default: 1")
    parser.add_argument("--data", metavar="DATA", help="take sizes from these cities; default: the paper's Shanghai")
    for option, default, meaning in (
        ("--tflops", None, "a rank's matrix rate; default: measured here"),
        ("--memory-gbps", None, "a rank's memory speed in GB/s; default: measured here"),
        ("--network-gbps", 25, "a rank's all-to-all speed in GB/s, as `unimove doctor` reports it; default: 25"),
    ):
        parser.add_argument(option, type=arguments.positive_float, default=default, metavar="X", help=meaning)
    arguments.add_json(parser)
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    file = read_deepspeed_file(args.deepspeed_config)
    config = load_config(args.config).updated(file.merge_into(parse_settings(args.settings), args.ranks))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precision = file.precision("bf16" if args.tflops or has_bf16(device) else "fp32")
    setup = EngineSetup(file, precision, args.ranks, config.parallel.experts)
    setup.check(config)
    work = Workload(config.train.batch_size, length=33, locations=5451, categories=14)
    if args.data:
        work = workload_of(open_cities(args.data, config.data.cities), config)
    hardware = Hardware(
        args.tflops * 1e12
        if args.tflops
        else rates.matrix_flops(device, torch.float32 if precision == "fp32" else torch.bfloat16),
        args.memory_gbps * 1e9 if args.memory_gbps else rates.memory_bytes_per_second(device),
        args.network_gbps * 1e9,
    )
    report = plan(config, setup, work, hardware)
    speed = work.targets / report["seconds"]["total"]
    if args.json:
        print(json.dumps(report | {"targets_per_second": speed}, indent=2))
        return
    rows = [
        [section, name.replace("_", " "), _UNITS[section][1], f"{value / _UNITS[section][0]:,.2f}"]
        for section, values in report.items()
        for name, value in values.items()
    ]
    print_table(["estimate", "part", "unit", "value"], rows, text_columns=3)
    print(
        f"About {speed:,.0f} targets a second on {args.ranks} rank(s) of {hardware.flops / 1e12:,.2f} TFLOP/s "
        f"in {precision}, {hardware.memory_bytes / 1e9:,.0f} GB/s of memory and "
        f"{args.network_gbps:g} GB/s of network each."
    )
