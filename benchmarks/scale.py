"""Peak memory and time as the table grows, with 32 features, shuffled keys and default settings."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pipelines
import pyarrow as pa
import pyarrow.compute as pc
import workloads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[2_000_000, 20_000_000])
    parser.add_argument("--text-keys", action="store_true", help="keys of 36 characters, in place of integers")
    parser.add_argument("--trees", default="auto", choices=["auto", "onnxruntime", "compiled"])
    parser.add_argument("--directory", action="store_true", help="write Parquet, in place of a DuckDB file")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    workload = workloads.waveform(rng, noise_features=11)
    print("| rows | seconds | peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        workloads.prepare(workload, folder, 1)
        output = {"directory": "scores"} if options.directory else {}
        workloads.write_job(folder, runtime={"trees": options.trees}, output=output)
        for row_count in options.rows:
            keys = pa.array(rng.permutation(row_count))
            workloads.write_source(
                workload, folder, pc.utf8_lpad(keys.cast("large_string"), 36, "k") if options.text_keys else keys
            )
            seconds, megabytes = pipelines.alone("ours", folder)
            print(f"| {row_count:,} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
