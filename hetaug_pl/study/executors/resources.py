"""Query the cores, memory and GPU memory that this process may use under container and SLURM limits."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
import torch

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By controller name, which is empty in cgroup v2: the limit files, the usage file, and the prefix of the
#: `memory.stat` keys that include descendants.
CGROUP_FILES = {
    "": (("memory.max", "memory.high"), "memory.current", ""),
    "memory": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}
#: SLURM's memory limits in MiB, each with the variable that it is multiplied by.
SLURM_MEMORY_VARIABLES = {
    "SLURM_MEM_PER_NODE": "",
    "SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE",
}
QUERY_TIMEOUT_SECONDS = 10


def get_core_count() -> int:
    """Return the number of usable cores. loky applies the CPU affinity and the cgroup quota."""
    from loky import cpu_count

    return min(cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE") or cpu_count()))


def get_available_memory() -> int:
    """Return the bytes that can still be allocated under the limits of the host, the cgroups and SLURM."""
    return max(min([psutil.virtual_memory().available, *_read_cgroup_headroom(), *_read_slurm_headroom()]), 0)


def get_shareable_gpu_memory(gpu: int) -> int:
    """Return the free bytes of a GPU that several processes may use, or 0 if that is forbidden or unknown.

    torch does not report the compute mode, and would create a CUDA context to query the memory.

    Args:
        gpu: The CUDA device index, which can differ from the index in `nvidia-smi`.
    """
    command = ["nvidia-smi", f"--id=GPU-{torch.cuda.get_device_properties(gpu).uuid}"]
    command += ["--query-gpu=compute_mode,memory.free", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=QUERY_TIMEOUT_SECONDS
        )
        compute_mode, mebibytes = output.split(",")
        return int(mebibytes) * 2**20 if compute_mode == "Default" else 0
    except OSError, ValueError, subprocess.SubprocessError:  # for example, on a MIG instance
        return 0


def _read_cgroup_headroom() -> Iterator[int]:
    """Yield the free bytes under each limit of this process's memory cgroup and its ancestors."""
    if not CGROUP_MEMBERSHIP.exists():
        return
    for line in CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        for controller in CGROUP_FILES.keys() & controllers.split(","):
            limit_files, usage_file, prefix = CGROUP_FILES[controller]
            cgroup = PurePosixPath(name.lstrip("/"))
            # In a container, only the last of these exists: its own cgroup is mounted as the root.
            for directory in (CGROUP_ROOT / controller / path for path in (cgroup, *cgroup.parents)):
                for limit_file in limit_files:
                    with suppress(OSError, ValueError):  # a missing file, or "max", means no limit
                        limit = int((directory / limit_file).read_text())
                        yield limit - _read_unreclaimable_bytes(directory, usage_file, prefix)


def _read_unreclaimable_bytes(directory: Path, usage_file: str, prefix: str) -> int:
    """Return a cgroup's usage without the page cache, or 0 where a sandbox does not report it."""
    usage = 0
    with suppress(OSError):
        usage = int((directory / usage_file).read_text())
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
        usage -= sum(int(statistics.get(f"{prefix}{key}", 0)) for key in ("active_file", "inactive_file"))
    return usage


def _read_slurm_headroom() -> Iterator[int]:
    """Yield the free bytes under SLURM's limit, which a cluster may enforce without cgroups."""
    for variable, count_variable in SLURM_MEMORY_VARIABLES.items():
        if mebibytes := int(os.environ.get(variable) or 0):  # 0 requests all of the node's memory
            limit = mebibytes * 2**20 * int(os.environ.get(count_variable) or 1)
            yield limit - psutil.Process().memory_info().rss
